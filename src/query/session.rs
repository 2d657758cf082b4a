//! A DataFusion session that changes no value silently.

use std::hash::{Hash, Hasher};
use std::sync::Arc;

use arrow::datatypes::{DataType, FieldRef};
use chrono::{DateTime, SubsecRound};
use datafusion::common::internal_err;
use datafusion::error::Result as DfResult;
use datafusion::execution::SessionStateBuilder;
use datafusion::execution::runtime_env::RuntimeEnvBuilder;
use datafusion::functions::datetime;
use datafusion::logical_expr::simplify::{ExprSimplifyResult, SimplifyContext};
use datafusion::logical_expr::{
    ColumnarValue, ReturnFieldArgs, ScalarFunctionArgs, ScalarUDF, ScalarUDFImpl, Signature,
    Volatility,
};
use datafusion::prelude::{Expr, SessionConfig, SessionContext};

use super::overflow::CheckOverflow;
use super::pool::Pool;
use crate::Result;
use crate::clock::Clock;

/// A session whose integer arithmetic fails where it would wrap, whose timestamps have
/// microseconds, and whose operators spill once they hold `memory` bytes.
pub(crate) fn session_context(memory: u64, threads: usize) -> Result<SessionContext> {
    let memory = usize::try_from(memory).unwrap_or(usize::MAX);
    let threads = threads.max(1);
    let mut config = SessionConfig::new().with_target_partitions(threads);
    // The stock reserve for merging sorted runs would leave a small budget nothing to sort in.
    let reserve = &mut config.options_mut().execution.sort_spill_reservation_bytes;
    *reserve = (*reserve).min(memory / threads / 8);
    let runtime = RuntimeEnvBuilder::new()
        .with_memory_pool(Arc::new(Pool::new(memory, threads)))
        .with_max_temp_directory_size(u64::MAX)
        .build_arc()?;
    let state = SessionStateBuilder::new()
        .with_config(config)
        .with_runtime_env(runtime)
        .with_default_features()
        .with_analyzer_rule(Arc::new(CheckOverflow))
        .build();
    let context = SessionContext::new_with_state(state);
    register_present(&context, None);
    super::timestamps::register(&context);
    Ok(context)
}

/// Registers `now()` and its kin. With a clock they follow it, as a query that never ends needs.
pub(super) fn register_present(context: &SessionContext, clock: Option<&Arc<dyn Clock>>) {
    let config = context.copied_config();
    let now = datetime::now::NowFunc::new_with_config(config.options());
    let volatility = if clock.is_some() { Volatility::Volatile } else { Volatility::Stable };
    for stock in [Arc::new(now.into()), datetime::current_date(), datetime::current_time()] {
        let signature = Signature::nullary(volatility);
        context.register_udf(Present { stock, signature, clock: clock.cloned() }.into());
    }
}

/// One of DataFusion's functions that tell the time, with our idea of the time.
#[derive(Debug)]
struct Present {
    stock: Arc<ScalarUDF>,
    signature: Signature,
    clock: Option<Arc<dyn Clock>>,
}

impl PartialEq for Present {
    fn eq(&self, other: &Self) -> bool {
        (&self.stock, &self.signature) == (&other.stock, &other.signature)
    }
}

impl Eq for Present {}

impl Hash for Present {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.stock.hash(state);
    }
}

impl ScalarUDFImpl for Present {
    fn name(&self) -> &str {
        self.stock.name()
    }

    fn aliases(&self) -> &[String] {
        self.stock.aliases()
    }

    fn signature(&self) -> &Signature {
        &self.signature
    }

    fn return_type(&self, types: &[DataType]) -> DfResult<DataType> {
        self.stock.return_type(types)
    }

    fn return_field_from_args(&self, args: ReturnFieldArgs) -> DfResult<FieldRef> {
        self.stock.return_field_from_args(args)
    }

    fn simplify(&self, args: Vec<Expr>, info: &SimplifyContext) -> DfResult<ExprSimplifyResult> {
        // Nanoseconds could not be stored, and nobody asked for them.
        let start = info.query_execution_start_time().filter(|_| self.clock.is_none());
        let at = SimplifyContext::builder()
            .with_config_options(info.config_options().clone())
            .with_query_execution_start_time(start.map(|start| start.trunc_subsecs(6)));
        self.stock.simplify(args, &at.build())
    }

    fn invoke_with_args(&self, args: ScalarFunctionArgs) -> DfResult<ColumnarValue> {
        let now =
            self.clock.as_ref().map_or_else(|| chrono::Utc::now().timestamp_micros(), |c| c.now());
        let at = SimplifyContext::builder()
            .with_config_options(args.config_options)
            .with_query_execution_start_time(DateTime::from_timestamp_micros(now));
        match self.stock.simplify(Vec::new(), &at.build())? {
            ExprSimplifyResult::Simplified(Expr::Literal(value, _)) => Ok(value.into()),
            _ => internal_err!("{}() did not give a value", self.name()),
        }
    }
}
