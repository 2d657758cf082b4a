//! Asking a catalog where a table is, and for the credentials of its store.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use async_trait::async_trait;
use object_store::CredentialProvider;
use object_store::aws::AwsCredential;
use serde_json::{Value, json};
use tokio::sync::Mutex;

use super::RestClient;
use super::schema::relative_path;
use crate::options::Setting;
use crate::sink::SinkOptions;
use crate::store::{Store, local_path};
use crate::{Error, Result};

/// The shortest life that AWS gives temporary credentials is 15 minutes.
const REFRESH: Duration = Duration::from_mins(5);

/// The store of the table that the options name. With an `output`, the table must be there, or be new.
pub(in crate::sink) async fn locate(output: Option<&str>, options: &SinkOptions) -> Result<Store> {
    let no_catalog = || Error::bad_config("there is no --catalog to ask for the table");
    let client = RestClient::new(options)?.ok_or_else(no_catalog)?;
    let (table, exists) = describe(&client, output).await?;
    let location = table["metadata"]["location"].as_str().or(output).ok_or_else(|| {
        Error::bad_config(format!(
            "{client:?} does not exist, and the catalog does not say where it would be"
        ))
        .with_help("give its location with -o")
    })?;
    // Hadoop writes a local location with one slash.
    let location = location
        .strip_prefix("file:")
        .map_or(location, |path| path.strip_prefix("//").unwrap_or(path));

    let (vended, mut settings) = (store_settings(&table), Vec::new());
    for (theirs, key) in
        [("s3.endpoint", "endpoint"), ("client.region", "region"), ("s3.region", "region")]
    {
        settings.extend(
            vended.get(theirs).map(|value| Setting { key: key.into(), value: value.to_string() }),
        );
    }
    let is_s3 = location.starts_with("s3");
    settings.retain(|_| is_s3);
    settings.extend(options.store_options.iter().cloned());
    let store = match credential(&table).filter(|_| is_s3) {
        Some(first) => {
            let (output, current) =
                (Some(location.to_owned()), Mutex::new((first, Instant::now())));
            Store::open_s3(
                location,
                &settings,
                Arc::new(Vended { client: client.clone(), output, current }),
            )?
        }
        None => Store::open(location, &settings)?,
    };
    if let Some(output) = output.filter(|_| exists) {
        let given = if local_path(output).is_some() {
            Store::open(output, &[])?.url().to_owned()
        } else {
            output.to_owned()
        };
        if relative_path(store.url(), &format!("{}/", given.trim_end_matches('/'))) != Some("") {
            return Err(Error::conflict(format!(
                "{client:?} is at {store}, and not at this output"
            ))
            .with_help("leave -o out"));
        }
    }
    Ok(store)
}

/// The catalog's answer for the table, and whether that exists. If not, it is staged, which makes nothing.
async fn describe(client: &RestClient, output: Option<&str>) -> Result<(Value, bool)> {
    if let Some(table) = client.load().await? {
        return Ok((table, true));
    }
    // Its columns are not known yet.
    let column = json!({"id": 1, "name": "unknown", "required": false, "type": "int"});
    let mut staged = json!({"stage-create": true, "schema": {"type": "struct", "schema-id": 0, "fields": [column]}});
    match output {
        Some(output) if local_path(output).is_some() => return Ok((Value::Null, false)),
        Some(output) => staged["location"] = output.into(),
        None => {}
    }
    match client.create(staged).await {
        Ok(Some(table)) => Ok((table, false)),
        Ok(None) => Ok((client.load().await?.unwrap_or_default(), true)),
        // Not every catalog can stage a table.
        Err(error) if !error.is_transient() && output.is_some() => Ok((Value::Null, false)),
        Err(error) if !error.is_transient() => {
            Err(error
                .with_help("if this catalog cannot stage a new table, give its location with -o"))
        }
        Err(error) => Err(error),
    }
}

/// The catalog's settings for the table's store. Those for the longest prefix of its location win.
fn store_settings(table: &Value) -> BTreeMap<&str, &str> {
    let location = format!("{}/", table["metadata"]["location"].as_str().unwrap_or_default());
    let scoped = table["storage-credentials"].as_array().into_iter().flatten();
    let scoped = scoped.filter_map(|entry| Some((entry["prefix"].as_str()?, &entry["config"])));
    let best = scoped
        .filter(|(prefix, _)| location.starts_with(prefix))
        .max_by_key(|(prefix, _)| prefix.len());
    let all = [&table["config"]].into_iter().chain(best.map(|(_, config)| config));
    all.filter_map(Value::as_object)
        .flatten()
        .filter_map(|(key, value)| Some((key.as_str(), value.as_str()?)))
        .collect()
}

fn credential(table: &Value) -> Option<Arc<AwsCredential>> {
    let settings = store_settings(table);
    let get = |key| settings.get(key).map(|value| value.to_string());
    let (key_id, secret_key) = (get("s3.access-key-id")?, get("s3.secret-access-key")?);
    Some(Arc::new(AwsCredential { key_id, secret_key, token: get("s3.session-token") }))
}

/// Credentials for S3 that the catalog gives out, and that expire.
struct Vended {
    client: Arc<RestClient>,
    output: Option<String>,
    current: Mutex<(Arc<AwsCredential>, Instant)>,
}

impl std::fmt::Debug for Vended {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_tuple("Vended").field(&self.client).finish()
    }
}

#[async_trait]
impl CredentialProvider for Vended {
    type Credential = AwsCredential;

    async fn get_credential(&self) -> object_store::Result<Arc<AwsCredential>> {
        let mut current = self.current.lock().await;
        if current.1.elapsed() >= REFRESH {
            match describe(&self.client, self.output.as_deref()).await {
                Ok((table, _)) => {
                    *current = (credential(&table).unwrap_or(current.0.clone()), Instant::now())
                }
                // The old ones may still be good, so go on with them and ask again soon.
                Err(error) => {
                    tracing::warn!("cannot renew the store's credentials: {}", error.message());
                    current.1 = Instant::now() - (REFRESH - Duration::from_secs(20));
                }
            }
        }
        Ok(current.0.clone())
    }
}
