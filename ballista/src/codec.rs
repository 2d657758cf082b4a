//! partwise's operator and functions as bytes in a plan.

use std::sync::Arc;

use arrow::datatypes::Schema;
use ballista_core::serde::BallistaPhysicalExtensionCodec;
use datafusion::common::{internal_datafusion_err, internal_err};
use datafusion::error::{DataFusionError, Result};
use datafusion::execution::TaskContext;
use datafusion::logical_expr::ScalarUDF;
use datafusion::physical_plan::ExecutionPlan;
use datafusion_proto::physical_plan::{PhysicalExtensionCodec, PhysicalProtoConverterExtension};
use partwise::options::Setting;

use crate::operator::{PartwiseExec, Work};
use crate::query;

/// No protobuf message starts with a zero, so this tells our operator from Ballista's own.
const MARK: &[u8] = b"\0partwise ";
const VERSION: &str = env!("CARGO_PKG_VERSION");

#[derive(Debug, Default)]
pub struct Codec {
    ballista: BallistaPhysicalExtensionCodec,
    store_options: Vec<Setting>,
}

impl Codec {
    /// The operators that it decodes reach their stores with these settings.
    pub fn new(store_options: Vec<Setting>) -> Self {
        Self { store_options, ..Self::default() }
    }
}

impl PhysicalExtensionCodec for Codec {
    fn try_encode(
        &self,
        node: Arc<dyn ExecutionPlan>,
        bytes: &mut Vec<u8>,
        converter: &dyn PhysicalProtoConverterExtension,
    ) -> Result<()> {
        let Some(ours) = node.downcast_ref::<PartwiseExec>() else {
            return self.ballista.try_encode(node, bytes, converter);
        };
        bytes.extend([MARK, VERSION.as_bytes(), b"\n"].concat());
        let schema = arrow::ipc::writer::StreamWriter::try_new(Vec::new(), &node.schema())?;
        serde_json::to_writer(bytes, &(&*ours.work, schema.into_inner()?)).map_err(damaged)
    }

    fn try_decode(
        &self,
        bytes: &[u8],
        inputs: &[Arc<dyn ExecutionPlan>],
        context: &TaskContext,
        converter: &dyn PhysicalProtoConverterExtension,
    ) -> Result<Arc<dyn ExecutionPlan>> {
        let Some(bytes) = bytes.strip_prefix(MARK) else {
            return self.ballista.try_decode(bytes, inputs, context, converter);
        };
        let Some(bytes) = bytes.strip_prefix(format!("{VERSION}\n").as_bytes()) else {
            return Err(DataFusionError::Configuration(format!(
                "the client must be partwise-ballista {VERSION}, as this server is"
            )));
        };
        let [input] = inputs else { return internal_err!("PartwiseExec has one input") };
        let (work, schema): (Work, Vec<u8>) = serde_json::from_slice(bytes).map_err(damaged)?;
        let schema: Arc<Schema> =
            arrow::ipc::reader::StreamReader::try_new(&schema[..], None)?.schema();
        Ok(PartwiseExec::plan(work, input.clone(), schema, self.store_options.clone()))
    }

    fn try_encode_udf(&self, function: &ScalarUDF, bytes: &mut Vec<u8>) -> Result<()> {
        let Some((name, narrow)) = query::as_checked_sum(function) else { return Ok(()) };
        serde_json::to_writer(bytes, &(name, narrow.to_string())).map_err(damaged)
    }

    fn try_decode_udf(&self, function: &str, bytes: &[u8]) -> Result<Arc<ScalarUDF>> {
        if bytes.is_empty() {
            return self.ballista.try_decode_udf(function, bytes);
        }
        let (name, narrow): (String, String) = serde_json::from_slice(bytes).map_err(damaged)?;
        Ok(query::checked_sum(name, narrow.parse()?))
    }
}

fn damaged(error: serde_json::Error) -> DataFusionError {
    internal_datafusion_err!("partwise's part of a plan: {error}")
}
