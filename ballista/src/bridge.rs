//! Between Ballista's version of Arrow and partwise's. Only IPC bytes cross.

macro_rules! bridge {
    ($name:ident: $($from:ident)::+ => $($to:ident)::+) => {
        pub mod $name {
            use partwise::{Error, Result};
            use {$($from)::+ as from, $($to)::+ as to};

            pub fn schema(schema: &from::datatypes::Schema) -> Result<to::datatypes::SchemaRef> {
                Ok(cross(schema, None)?.schema())
            }

            pub fn batch(batch: &from::array::RecordBatch) -> Result<to::array::RecordBatch> {
                let crossed = cross(batch.schema_ref(), Some(batch))?.next();
                crossed.ok_or_else(|| failed("no batch arrived"))?.map_err(failed)
            }

            fn cross(
                schema: &from::datatypes::Schema,
                batch: Option<&from::array::RecordBatch>,
            ) -> Result<to::ipc::reader::StreamReader<std::io::Cursor<Vec<u8>>>> {
                let writer = from::ipc::writer::StreamWriter::try_new(Vec::new(), schema);
                let mut writer = writer.map_err(failed)?;
                batch.map(|batch| writer.write(batch)).transpose().map_err(failed)?;
                let bytes = std::io::Cursor::new(writer.into_inner().map_err(failed)?);
                to::ipc::reader::StreamReader::try_new(bytes, None).map_err(failed)
            }

            fn failed(cause: impl std::fmt::Display) -> Error {
                Error::bad_input(format!("rows cannot pass between Ballista and partwise: {cause}"))
            }
        }
    };
}

bridge!(to_partwise: datafusion::arrow => partwise::arrow);
bridge!(to_ballista: partwise::arrow => datafusion::arrow);
