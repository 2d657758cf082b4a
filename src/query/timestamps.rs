//! Timestamps of any year. DataFusion computes in nanoseconds, which reach only from 1677 to 2262.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, Int64Array};
use arrow::compute::{CastOptions, cast_with_options, kernels::numeric};
use arrow::datatypes::{DataType, FieldRef, Int64Type, TimeUnit};
use datafusion::common::types::{NativeType, logical_date, logical_string};
use datafusion::common::{ScalarValue, exec_err};
use datafusion::error::Result;
use datafusion::functions::datetime;
use datafusion::logical_expr::sort_properties::{ExprProperties, SortProperties};
use datafusion::logical_expr::{
    Coercion, ColumnarValue, ReturnFieldArgs, ScalarFunctionArgs, ScalarUDF, ScalarUDFImpl,
    Signature, TypeSignature, TypeSignatureClass, Volatility,
};
use datafusion::prelude::SessionContext;
use datafusion::sql::sqlparser::ast::{self, CastKind, Expr, TimezoneInfo};

const MICROS: DataType = DataType::Timestamp(TimeUnit::Microsecond, None);
const NANOS: DataType = DataType::Timestamp(TimeUnit::Nanosecond, None);

pub(super) fn register(context: &SessionContext) {
    for is_try in [false, true] {
        context.register_udf(
            Cast { is_try, signature: Signature::any(1, Volatility::Immutable) }.into(),
        );
    }
    let class = TypeSignatureClass::Native;
    let unit = || Coercion::new_exact(class(logical_string()));
    let time = Coercion::new_implicit(
        TypeSignatureClass::Timestamp,
        vec![class(logical_string()), class(logical_date())],
        NativeType::Timestamp(TimeUnit::Microsecond, None),
    );
    let forms = [time, Coercion::new_exact(TypeSignatureClass::Time)];
    let forms = forms.map(|value| TypeSignature::Coercible(vec![unit(), value]));
    let signature = Signature::one_of(forms.into(), Volatility::Immutable);
    context.register_udf(DateTrunc { stock: datetime::date_trunc(), signature }.into());
}

/// Turns a cast to `TIMESTAMP`, or a literal of it, into a call of [`Cast`].
pub(super) fn rewrite_cast(expr: &mut Expr) {
    let is_plain = |to: &ast::DataType| {
        matches!(
            to,
            ast::DataType::Timestamp(None, TimezoneInfo::None | TimezoneInfo::WithoutTimeZone)
        )
    };
    let (is_try, value) = match expr {
        Expr::Cast { kind, expr, data_type, format: None, .. } if is_plain(data_type) => {
            (matches!(kind, CastKind::TryCast | CastKind::SafeCast), (**expr).clone())
        }
        Expr::TypedString(typed) if is_plain(&typed.data_type) => {
            (false, Expr::Value(typed.value.clone()))
        }
        _ => return,
    };
    let args = vec![ast::FunctionArg::Unnamed(ast::FunctionArgExpr::Expr(value))];
    *expr = Expr::Function(ast::Function {
        name: vec![ast::Ident::new(Cast::name_of(is_try))].into(),
        uses_odbc_syntax: false,
        parameters: ast::FunctionArguments::None,
        args: ast::FunctionArguments::List(ast::FunctionArgumentList {
            duplicate_treatment: None,
            args,
            clauses: Vec::new(),
        }),
        filter: None,
        null_treatment: None,
        over: None,
        within_group: Vec::new(),
    });
}

#[expect(clippy::disallowed_methods)]
fn cast(values: &dyn Array, to: &DataType, is_try: bool) -> Result<ArrayRef> {
    Ok(cast_with_options(values, to, &CastOptions { safe: is_try, ..CastOptions::default() })?)
}

fn as_array(value: &ColumnarValue) -> Result<ArrayRef> {
    match value {
        ColumnarValue::Array(array) => Ok(array.clone()),
        ColumnarValue::Scalar(scalar) => scalar.to_array(),
    }
}

/// Applies a function of arrays to a column or a constant.
fn apply(
    value: &ColumnarValue,
    function: impl FnOnce(ArrayRef) -> Result<ArrayRef>,
) -> Result<ColumnarValue> {
    Ok(match value {
        ColumnarValue::Array(array) => function(array.clone())?.into(),
        ColumnarValue::Scalar(scalar) => {
            ScalarValue::try_from_array(&function(scalar.to_array()?)?, 0)?.into()
        }
    })
}

/// `CAST(x AS TIMESTAMP)`, in microseconds unless `x` has a finer unit.
#[derive(Debug, PartialEq, Eq, Hash)]
struct Cast {
    is_try: bool,
    signature: Signature,
}

impl Cast {
    fn name_of(is_try: bool) -> &'static str {
        if is_try { "try_cast_as_timestamp" } else { "cast_as_timestamp" }
    }
}

fn has_nanos(text: &str) -> bool {
    let fraction = text.split_once('.').map_or("", |(_, fraction)| fraction);
    fraction.bytes().take_while(u8::is_ascii_digit).skip(6).any(|digit| digit != b'0')
}

impl ScalarUDFImpl for Cast {
    fn name(&self) -> &str {
        Self::name_of(self.is_try)
    }

    fn signature(&self) -> &Signature {
        &self.signature
    }

    fn return_type(&self, types: &[DataType]) -> Result<DataType> {
        Ok(match &types[0] {
            DataType::Timestamp(TimeUnit::Nanosecond, _) => NANOS,
            // A `BIGINT` counts seconds. DataFusion takes other numbers for nanoseconds.
            DataType::Int64 if !self.is_try => MICROS,
            DataType::Null => MICROS,
            other if other.is_string() || other.is_temporal() => MICROS,
            _ => NANOS,
        })
    }

    fn invoke_with_args(&self, args: ScalarFunctionArgs) -> Result<ColumnarValue> {
        apply(&args.args[0], |mut values| {
            if *values.data_type() == DataType::Int64 && !self.is_try {
                values = cast(&values, &DataType::Timestamp(TimeUnit::Second, None), false)?;
            }
            if !values.data_type().is_string() {
                return cast(&values, args.return_type(), self.is_try);
            }
            let (texts, times) =
                (cast(&values, &DataType::Utf8View, false)?, cast(&values, &MICROS, self.is_try)?);
            let mut read =
                texts.as_string_view().iter().enumerate().filter(|(row, _)| times.is_valid(*row));
            match read.find_map(|(_, text)| text.filter(|text| has_nanos(text))) {
                Some(text) => exec_err!(
                    "{text:?} has nanoseconds; cast it to TIMESTAMP(9) to keep them, or to TIMESTAMP(6) to cut them"
                ),
                None => Ok(times),
            }
        })
    }
}

/// DataFusion's `date_trunc`. A far time is moved near by whole cycles of the calendar, and back.
#[derive(Debug, PartialEq, Eq, Hash)]
struct DateTrunc {
    stock: Arc<ScalarUDF>,
    signature: Signature,
}

/// For each time, the ticks that take it into the reach of nanoseconds. `None` if all are there.
fn shifts(times: &ArrayRef) -> Result<Option<Int64Array>> {
    /// 400 years, which are a whole number of weeks too.
    const CYCLE_SECONDS: i64 = 146_097 * 86_400;
    let per_second = match times.data_type() {
        // The rules of other zones do not repeat.
        DataType::Timestamp(_, Some(zone)) if &**zone != "UTC" && !zone.starts_with(['+', '-']) => {
            return Ok(None);
        }
        DataType::Timestamp(TimeUnit::Second, _) => 1,
        DataType::Timestamp(TimeUnit::Millisecond, _) => 1000,
        DataType::Timestamp(TimeUnit::Microsecond, _) => 1_000_000,
        _ => return Ok(None),
    };
    let (cycle, ticks) = (CYCLE_SECONDS * per_second, cast(times, &DataType::Int64, false)?);
    let ticks = ticks.as_primitive::<Int64Type>();
    let is_far = ticks.values().iter().any(|ticks| !(-cycle / 2..cycle / 2).contains(ticks));
    Ok(is_far.then(|| ticks.unary(|ticks| (ticks / (cycle / 2) + ticks.signum()) / 2 * -cycle)))
}

impl ScalarUDFImpl for DateTrunc {
    fn name(&self) -> &str {
        self.stock.name()
    }

    fn aliases(&self) -> &[String] {
        self.stock.aliases()
    }

    fn signature(&self) -> &Signature {
        &self.signature
    }

    fn return_type(&self, types: &[DataType]) -> Result<DataType> {
        self.stock.return_type(types)
    }

    fn return_field_from_args(&self, args: ReturnFieldArgs) -> Result<FieldRef> {
        self.stock.return_field_from_args(args)
    }

    fn output_ordering(&self, input: &[ExprProperties]) -> Result<SortProperties> {
        self.stock.output_ordering(input)
    }

    fn invoke_with_args(&self, args: ScalarFunctionArgs) -> Result<ColumnarValue> {
        let Some(shifts) = shifts(&as_array(&args.args[1])?)? else {
            return self.stock.invoke_with_args(args);
        };
        apply(&args.args[1], |times| {
            let ticks = |times: &ArrayRef| cast(times, &DataType::Int64, false);
            let near = cast(&numeric::add(&ticks(&times)?, &shifts)?, times.data_type(), false)?;
            let moved = ScalarFunctionArgs {
                args: vec![args.args[0].clone(), near.into()],
                ..args.clone()
            };
            let cut = self.stock.invoke_with_args(moved)?.into_array(times.len())?;
            cast(&numeric::sub(&ticks(&cut)?, &shifts)?, times.data_type(), false)
        })
    }
}
