//! A client of Iceberg's REST catalog protocol.

use std::sync::Arc;
use std::time::{Duration, Instant};

use async_trait::async_trait;
use http::{HeaderName, HeaderValue, Method, StatusCode};
use iceberg::spec::{MAIN_BRANCH, TableMetadata, TableMetadataBuildResult};
use iceberg::{TableRequirement, TableUpdate};
use object_store::ClientOptions;
use object_store::aws::{AwsAuthorizer, AwsCredentialProvider};
use object_store::client::{HttpClient, HttpConnector, HttpRequest, ReqwestConnector};
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use serde_json::{Value, json};
use tokio::sync::{Mutex, OnceCell};

use super::catalog::{Catalog, CommitOutcome, Lookup, NewTable};
use super::invalid;
use crate::options::Setting;
use crate::sink::SinkOptions;
use crate::store::aws_credentials;
use crate::{Error, ErrorKind, Result};

const KEYS: [&str; 8] = [
    "warehouse",
    "token",
    "credential",
    "oauth2-server-uri",
    "scope",
    "rest.sigv4-enabled",
    "rest.signing-region",
    "rest.signing-name",
];
const HEADER: &str = "header.";
const ESCAPED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'_').remove(b'.');
const TIMEOUT: Duration = Duration::from_secs(60);

/// One table of a catalog, and the credentials for it. It connects when it is first used.
pub(in crate::sink) struct RestClient {
    url: String,
    namespace: Vec<String>,
    name: String,
    settings: Vec<Setting>,
    http: HttpClient,
    /// With the region.
    signer: Option<(AwsCredentialProvider, String)>,
    /// The URL under which the catalog has its namespaces.
    root: OnceCell<String>,
    /// From OAuth2, and when to fetch the next.
    token: Mutex<Option<(String, Instant)>>,
    tries: u32,
}

impl std::fmt::Debug for RestClient {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "{}.{} in the catalog {}", self.namespace.join("."), self.name, self.url)
    }
}

fn encode(text: &str) -> String {
    utf8_percent_encode(text, ESCAPED).to_string()
}

impl RestClient {
    /// `None` if the options name no catalog.
    pub fn new(options: &SinkOptions) -> Result<Option<Arc<Self>>> {
        let Some(url) = &options.catalog else { return Ok(None) };
        let is_plain = |url: url::Url| {
            url.scheme().starts_with("http")
                && !url.authority().contains('@')
                && url.query().is_none()
        };
        if !url::Url::parse(url).is_ok_and(is_plain) {
            return Err(Error::bad_config("--catalog is not a plain HTTP URL").with_help(
                "write it like https://HOST/PATH, and give credentials with --catalog-option",
            ));
        }
        let mut namespace = Vec::from_iter(
            options.table.iter().flat_map(|table| table.split('.')).map(String::from),
        );
        let name = namespace.pop().filter(|name| {
            !name.is_empty()
                && !namespace.is_empty()
                && namespace.iter().all(|level| !level.is_empty())
        });
        let name = name.ok_or_else(|| {
            Error::bad_config("--catalog needs a table's name")
                .with_help("give --table NAMESPACE.NAME")
        })?;
        let mut settings = Vec::new();
        for (key, variable) in
            [("token", "PARTWISE_CATALOG_TOKEN"), ("credential", "PARTWISE_CATALOG_CREDENTIAL")]
        {
            settings.extend(
                std::env::var(variable).ok().map(|value| Setting { key: key.into(), value }),
            );
        }
        settings.extend(options.catalog_options.iter().cloned());
        if settings
            .iter()
            .any(|given| !KEYS.contains(&given.key.as_str()) && !given.key.starts_with(HEADER))
        {
            return Err(Error::bad_config("a --catalog-option has an unknown key")
                .with_help(format!("write KEY=VALUE, with one of {KEYS:?} or {HEADER}NAME")));
        }
        let http = ReqwestConnector::default().connect(
            &ClientOptions::new().with_allow_http(url.starts_with("http://")).with_timeout(TIMEOUT),
        )?;
        let tries = options.tolerable_checkpoint_failures.saturating_add(1);
        let (root, token, url) =
            (OnceCell::new(), Mutex::default(), url.trim_end_matches('/').into());
        let mut client =
            Self { url, namespace, name, settings, http, signer: None, root, token, tries };
        if client.setting("rest.sigv4-enabled") == Some("true") {
            let (credentials, region) = aws_credentials(&options.store_options)?;
            client.signer = Some((
                credentials,
                client.setting("rest.signing-region").map_or(region, String::from),
            ));
        }
        Ok(Some(Arc::new(client)))
    }

    fn setting(&self, key: &str) -> Option<&str> {
        self.settings
            .iter()
            .rfind(|setting| setting.key == key)
            .map(|setting| setting.value.as_str())
    }

    /// The error for an answer. A catalog may repeat what it was sent, so no secret stays in it.
    async fn refusal(&self, action: &str, (status, body): (StatusCode, Value)) -> Error {
        let said = [
            &body["error"]["message"],
            &body["error_description"],
            &body["error"],
            &body["message"],
        ];
        let mut said = said.iter().find_map(|text| text.as_str()).unwrap_or_default().to_owned();
        let fetched = self.token.try_lock().ok().and_then(|token| token.clone());
        let secrets = self.settings.iter().filter(|given| {
            matches!(&*given.key, "token" | "credential") || given.key.starts_with(HEADER)
        });
        let secrets = secrets
            .flat_map(|given| given.value.split([':', ' ']))
            .chain(fetched.iter().map(|(token, _)| token.as_str()));
        for secret in secrets.filter(|secret| !secret.is_empty()) {
            said = said.replace(secret, "***");
        }
        let (kind, help) = match status.as_u16() {
            401 | 403 | 419 => (
                ErrorKind::BadConfig,
                "check --catalog-option token or credential, and what they may do",
            ),
            408 | 429 | 500.. => (
                ErrorKind::Unavailable,
                "nothing is lost; run the same command again when the catalog answers",
            ),
            _ => (ErrorKind::BadConfig, "check --catalog, --table and --catalog-option warehouse"),
        };
        Error::new(kind, format!("cannot {action} {self:?}: {status}: {said}")).with_help(help)
    }

    async fn send(&self, mut request: HttpRequest, url: &str) -> Result<(StatusCode, Value)> {
        *request.uri_mut() =
            url.parse().map_err(|_| Error::bad_config("the catalog's URL is not valid"))?;
        if let Some((credentials, region)) = &self.signer {
            let (credential, service) = (
                credentials.get_credential().await?,
                self.setting("rest.signing-name").unwrap_or("execute-api"),
            );
            AwsAuthorizer::new(&credential, service, region).try_authorize(&mut request, None)?;
        }
        let answer = async {
            let answer = self.http.execute(request).await?;
            Ok::<_, object_store::client::HttpError>((
                answer.status(),
                answer.into_body().bytes().await?,
            ))
        };
        let (status, body) = answer.await.map_err(|error| {
            Error::wrap(ErrorKind::Unavailable, error).context(format_args!("cannot reach the catalog {}", self.url))
                .with_help("nothing is lost; check --catalog and the connection, then run the same command again")
        })?;
        Ok((status, serde_json::from_slice(&body).unwrap_or_default()))
    }

    /// The bearer token. With a `credential`, it is fetched by OAuth2 when it is absent or old.
    async fn bearer(&self, is_refused: bool) -> Result<Option<String>> {
        let Some(credential) = self.setting("credential") else {
            return Ok(self.setting("token").map(String::from));
        };
        let mut token = self.token.lock().await;
        if is_refused || token.as_ref().is_none_or(|(_, until)| Instant::now() >= *until) {
            let (id, secret) = credential.split_once(':').unwrap_or(("", credential));
            let scope = self.setting("scope").unwrap_or("catalog");
            let [id, secret, scope] = [id, secret, scope].map(encode);
            let form = format!(
                "grant_type=client_credentials&client_id={id}&client_secret={secret}&scope={scope}"
            );
            let request = request(Method::POST, "application/x-www-form-urlencoded", form);
            let url = self
                .setting("oauth2-server-uri")
                .map_or_else(|| format!("{}/v1/oauth/tokens", self.url), String::from);
            let answer = self.send(request, &url).await?;
            let Some(fetched) = answer.1["access_token"].as_str() else {
                return Err(self.refusal("get a token for", answer).await);
            };
            let life =
                Duration::from_secs(answer.1["expires_in"].as_u64().unwrap_or(3600).min(86_400));
            *token = Some((fetched.into(), Instant::now() + life * 3 / 4));
        }
        Ok(token.as_ref().map(|(token, _)| token.clone()))
    }

    /// A GET, or a POST of `body`.
    async fn call(&self, url: &str, body: Option<&Value>) -> Result<(StatusCode, Value)> {
        let mut is_refused = false;
        loop {
            let method = if body.is_some() { Method::POST } else { Method::GET };
            let mut request =
                request(method, "application/json", body.map(Value::to_string).unwrap_or_default());
            let bearer = self.bearer(is_refused).await?.map(|token| format!("Bearer {token}"));
            let usual = [
                ("x-iceberg-access-delegation", Some("vended-credentials")),
                ("authorization", bearer.as_deref()),
            ];
            let given = self
                .settings
                .iter()
                .filter_map(|given| Some((given.key.strip_prefix(HEADER)?, given.value.as_str())));
            for (name, value) in
                usual.into_iter().filter_map(|(name, value)| Some((name, value?))).chain(given)
            {
                let header = HeaderName::try_from(name).ok().zip(HeaderValue::try_from(value).ok());
                let (name, value) = header.ok_or_else(|| {
                    Error::bad_config("a --catalog-option cannot be sent as a header")
                })?;
                request.headers_mut().insert(name, value);
            }
            let answer = self.send(request, url).await?;
            // A request that was not authorised has had no effect.
            if is_refused
                || !matches!(answer.0.as_u16(), 401 | 419)
                || self.setting("credential").is_none()
            {
                return Ok(answer);
            }
            is_refused = true;
        }
    }

    /// Reads, also after transient errors. `None` if there is no such thing.
    async fn get(&self, action: &str, url: &str) -> Result<Option<Value>> {
        crate::store::retry(self.tries, || async {
            match self.call(url, None).await? {
                (StatusCode::OK, body) => Ok(Some(body)),
                (StatusCode::NOT_FOUND, _) => Ok(None),
                answer => Err(self.refusal(action, answer).await),
            }
        })
        .await
    }

    async fn namespaces_url(&self) -> Result<&String> {
        self.root
            .get_or_try_init(|| async {
                let query = self
                    .setting("warehouse")
                    .map(|name| format!("?warehouse={}", encode(name)))
                    .unwrap_or_default();
                let config =
                    self.get("look for", &format!("{}/v1/config{query}", self.url)).await?;
                let config = config.filter(Value::is_object).ok_or_else(|| {
                    Error::bad_config(format!(
                        "{} is no Iceberg REST catalog, or has no such warehouse",
                        self.url
                    ))
                    .with_help("give --catalog without /v1, and check --catalog-option warehouse")
                })?;
                let prefix = config["overrides"]["prefix"]
                    .as_str()
                    .or(config["defaults"]["prefix"].as_str());
                Ok(format!(
                    "{}/{}/namespaces",
                    self.url,
                    crate::store::join("v1", prefix.unwrap_or_default())
                ))
            })
            .await
    }

    async fn tables_url(&self) -> Result<String> {
        Ok(format!(
            "{}/{}/tables",
            self.namespaces_url().await?,
            encode(&self.namespace.join("\u{1f}"))
        ))
    }

    async fn table_url(&self) -> Result<String> {
        Ok(format!("{}/{}", self.tables_url().await?, encode(&self.name)))
    }

    /// The table's metadata and the settings for its store, if it exists.
    pub(super) async fn load(&self) -> Result<Option<Value>> {
        self.get("load", &self.table_url().await?).await
    }

    /// Makes the table and any namespace that it lacks. `None` if another writer was first.
    pub(super) async fn create(&self, mut table: Value) -> Result<Option<Value>> {
        table["name"] = self.name.as_str().into();
        let url = self.tables_url().await?;
        let mut answer = self.call(&url, Some(&table)).await?;
        if answer.0 == StatusCode::NOT_FOUND {
            for depth in 1..=self.namespace.len() {
                // If this fails, the second try says why.
                self.call(
                    self.namespaces_url().await?,
                    Some(&json!({"namespace": self.namespace[..depth]})),
                )
                .await?;
            }
            answer = self.call(&url, Some(&table)).await?;
        }
        match answer {
            (StatusCode::OK, body) => Ok(Some(body)),
            (StatusCode::CONFLICT, _) => Ok(None),
            answer => Err(self.refusal("create", answer).await),
        }
    }
}

fn request(method: Method, content_type: &'static str, body: String) -> HttpRequest {
    let mut request = HttpRequest::new(body.into());
    *request.method_mut() = method;
    request
        .headers_mut()
        .insert(http::header::CONTENT_TYPE, HeaderValue::from_static(content_type));
    request
}

#[derive(Debug)]
pub(super) struct RestCatalog {
    client: Arc<RestClient>,
    /// The file of the metadata that was last loaded or committed.
    file: Value,
    /// How many commits in a row have had no answer.
    unanswered: u32,
}

impl RestCatalog {
    pub fn new(client: Arc<RestClient>) -> Self {
        Self { client, file: Value::Null, unanswered: 0 }
    }

    fn take_metadata(&mut self, mut body: Value) -> Result<Box<TableMetadata>> {
        let table = serde_json::from_value(body["metadata"].take()).map_err(invalid)?;
        self.file = body["metadata-location"].take();
        Ok(table)
    }
}

/// What must not have changed since `base`, for these updates to be right.
fn requirements(base: &TableMetadata, updates: &[TableUpdate]) -> Vec<TableRequirement> {
    use TableRequirement::*;
    let mut all = vec![
        UuidMatch { uuid: base.uuid() },
        CurrentSchemaIdMatch { current_schema_id: base.current_schema_id() },
    ];
    for update in updates {
        match update {
            TableUpdate::SetSnapshotRef { .. } | TableUpdate::RemoveSnapshots { .. } => {
                all.push(RefSnapshotIdMatch {
                    r#ref: MAIN_BRANCH.into(),
                    snapshot_id: base.current_snapshot_id(),
                });
            }
            TableUpdate::AddSchema { .. } => {
                all.push(LastAssignedFieldIdMatch { last_assigned_field_id: base.last_column_id() })
            }
            TableUpdate::AddSpec { .. } => all.push(LastAssignedPartitionIdMatch {
                last_assigned_partition_id: base.last_partition_id(),
            }),
            TableUpdate::SetDefaultSpec { .. } => {
                all.push(DefaultSpecIdMatch { default_spec_id: base.default_partition_spec_id() })
            }
            _ => {}
        }
    }
    all.dedup();
    all
}

#[async_trait]
impl Catalog for RestCatalog {
    async fn load(&mut self) -> Result<Lookup> {
        Ok(match self.client.load().await? {
            None => Lookup::Absent,
            Some(body) if self.file.is_string() && body["metadata-location"] == self.file => {
                Lookup::Unchanged
            }
            Some(body) => Lookup::Found(self.take_metadata(body)?),
        })
    }

    async fn create(
        &mut self,
        NewTable { location, schema, spec, mut properties }: NewTable,
    ) -> Result<()> {
        properties.insert("format-version".into(), "2".into());
        let table = json!({"location": location, "schema": schema, "partition-spec": spec, "properties": properties});
        self.client.create(table).await.map(drop)
    }

    async fn commit(
        &mut self,
        base: &TableMetadata,
        next: TableMetadataBuildResult,
    ) -> Result<CommitOutcome> {
        let client = self.client.clone();
        let body =
            json!({"requirements": requirements(base, &next.changes), "updates": next.changes});
        let error = match client.call(&client.table_url().await?, Some(&body)).await {
            Ok((StatusCode::OK, body)) => {
                self.unanswered = 0;
                return Ok(CommitOutcome::Committed(self.take_metadata(body)?));
            }
            Ok((StatusCode::CONFLICT, _)) => return Ok(CommitOutcome::Refused),
            Ok(answer) => client.refusal("commit to", answer).await,
            Err(error) => error,
        };
        self.unanswered += 1;
        if !error.is_transient() {
            return Err(error);
        } else if self.unanswered >= client.tries {
            return Err(error.with_kind(ErrorKind::OutcomeUnknown));
        }
        tracing::warn!("{}; looking whether it took effect", error.message());
        Ok(CommitOutcome::Unknown)
    }
}
