//! S3, Google Cloud Storage and Azure: settings, and where credentials come from.

use std::collections::BTreeMap;
use std::fmt::Debug;
use std::str::FromStr;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use async_trait::async_trait;
use object_store::aws::{
    AmazonS3, AmazonS3Builder, AmazonS3ConfigKey as S3Key, AwsCredentialProvider,
};
use object_store::azure::{AzureConfigKey as AzureKey, MicrosoftAzureBuilder};
use object_store::gcp::{GoogleCloudStorageBuilder, GoogleConfigKey as GcsKey};
use object_store::{BackoffConfig, ClientOptions, CredentialProvider, ObjectStore, RetryConfig};

use super::aws_profile::Profile;
use super::redact::{RedactingStore, Secrets, carry};
use crate::options::{Setting, is_plain_name};
use crate::{Error, Result};

pub(super) type Environment = BTreeMap<String, String>;

const AWS_HELP: &str = "set AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY, or AWS_PROFILE, or run \
    with an IAM role; for a public bucket, give --store-option skip_signature=true";
const GCS_HELP: &str = "set GOOGLE_APPLICATION_CREDENTIALS, run `gcloud auth application-default \
    login`, or run with a service account";
const AZURE_HELP: &str = "set AZURE_STORAGE_CONNECTION_STRING, or AZURE_STORAGE_ACCOUNT with \
    AZURE_STORAGE_KEY; after `az login`, give --store-option use_azure_cli=true";

/// The variables that are set to something.
pub(super) fn environment() -> Environment {
    let text = |(name, value): (std::ffi::OsString, std::ffi::OsString)| {
        Some((name.into_string().ok()?, value.into_string().ok().filter(|v| !v.is_empty())?))
    };
    std::env::vars_os().filter_map(text).collect()
}

fn normal(key: &str) -> String {
    key.to_lowercase().replace('-', "_")
}

fn is_profile(key: &str) -> bool {
    matches!(&*normal(key), "profile" | "aws_profile")
}

pub(super) fn knows(key: &str) -> bool {
    let key = normal(key);
    is_profile(&key)
        || key.parse::<S3Key>().is_ok()
        || key.parse::<GcsKey>().is_ok()
        || key.parse::<AzureKey>().is_ok()
}

/// One cloud's settings. The last value of a key counts.
struct Config<K>(Vec<(K, String)>);

impl<K: FromStr + AsRef<str> + PartialEq + Copy> Config<K> {
    fn of<'a>(pairs: impl IntoIterator<Item = (&'a str, &'a str)>) -> Self {
        let known = |(key, value): (_, &str)| Some((normal(key).parse().ok()?, value.to_owned()));
        Self(pairs.into_iter().filter_map(known).collect())
    }

    fn from_settings(settings: &[Setting]) -> Self {
        Self::of(settings.iter().map(|setting| (&*setting.key, &*setting.value)))
    }

    fn from_environment(environment: &Environment, prefix: &str) -> Self {
        let pairs = environment.iter().map(|(name, value)| (&**name, &**value));
        Self::of(pairs.filter(|(name, _)| name.starts_with(prefix)))
    }

    fn get(&self, key: K) -> Option<&str> {
        self.0.iter().rfind(|(known, _)| *known == key).map(|(_, value)| &**value)
    }

    fn has_any(&self, keys: &[K]) -> bool {
        keys.iter().any(|key| self.get(*key).is_some())
    }

    /// Puts `self` over `below`. The keys of a group, such as a key and its token, come from one.
    fn over(self, mut below: Self, groups: &[&[K]]) -> Self {
        for group in groups.iter().filter(|group| self.has_any(group)) {
            below.0.retain(|(key, _)| !group.contains(key));
        }
        below.0.extend(self.0);
        below
    }

    fn secrets(&self) -> Secrets {
        Secrets::of(self.0.iter().map(|(key, value)| (key.as_ref(), &**value)))
    }

    fn apply<B>(&self, builder: B, set: impl Fn(B, K, String) -> B) -> B {
        self.0.iter().fold(builder, |builder, (key, value)| set(builder, *key, value.clone()))
    }
}

fn client_options(endpoint: Option<&str>) -> Result<ClientOptions> {
    if let Some(endpoint) = endpoint {
        let url = url::Url::parse(endpoint).ok().filter(|url| url.scheme().starts_with("http"));
        if url.is_none_or(|url| url.query().is_some()) || endpoint.contains(['@', ' ']) {
            return Err(Error::bad_config("the store's endpoint is not a plain HTTP URL")
                .with_help("write it like https://HOST:PORT, with no user or password"));
        }
    }
    // A limit on a whole request would cut off a large input that is read at the job's pace.
    Ok(ClientOptions::new()
        .with_timeout_disabled()
        .with_read_timeout(Duration::from_secs(120))
        .with_allow_http(endpoint.is_some_and(|endpoint| endpoint.starts_with("http://"))))
}

/// Few, because the checkpoint and the job each try again as well.
fn retries(max_retries: usize) -> RetryConfig {
    let backoff = BackoffConfig { max_backoff: Duration::from_secs(2), ..Default::default() };
    RetryConfig { backoff, max_retries, retry_timeout: Duration::from_secs(30) }
}

const REQUEST_RETRIES: usize = 5;
/// Off the cloud nothing answers at the metadata address, and that should be found out quickly.
const CREDENTIAL_RETRIES: usize = 1;

pub(super) fn s3(
    bucket: &str,
    settings: &[Setting],
    environment: &Environment,
) -> Result<Arc<dyn ObjectStore>> {
    let (client, secrets) = s3_client(bucket, settings, environment, None)?;
    Ok(RedactingStore::wrap(client, secrets))
}

/// Credentials that are `given` take the place of all others.
pub(super) fn s3_client(
    bucket: &str,
    settings: &[Setting],
    environment: &Environment,
    given: Option<AwsCredentialProvider>,
) -> Result<(AmazonS3, Secrets)> {
    let (config, profile) = s3_config(settings, environment)?;
    let secrets = config.secrets();
    let endpoint = config.get(S3Key::S3Endpoint).or(config.get(S3Key::Endpoint));
    let builder = AmazonS3Builder::new().with_client_options(client_options(endpoint)?);
    let mut builder = config
        .apply(builder, AmazonS3Builder::with_config)
        .with_bucket_name(bucket_name(bucket)?)
        .with_retry(retries(REQUEST_RETRIES));
    let refused = |error| secrets.refusal(&error, AWS_HELP);

    let has_keys = config.has_any(&[S3Key::AccessKeyId, S3Key::SecretAccessKey]);
    let is_unsigned = config.get(S3Key::SkipSignature).is_some_and(is_true);
    if let Some(given) = given {
        builder = builder.with_credentials(given);
    } else if let Some(process) = profile.process().filter(|_| !has_keys) {
        builder = builder.with_credentials(Arc::new(process));
    } else if !has_keys && !is_unsigned {
        let has_role = config.has_any(&[
            S3Key::WebIdentityTokenFile,
            S3Key::ContainerCredentialsRelativeUri,
            S3Key::ContainerCredentialsFullUri,
        ]);
        // An instance's role is of no use to another maker's store, and is not shown to it.
        let may_ask_instance = config.get(S3Key::MetadataEndpoint).is_some()
            || endpoint.is_none_or(|endpoint| endpoint.contains(".amazonaws.com"));
        let is_off = environment.get("AWS_EC2_METADATA_DISABLED").is_some_and(|v| is_true(v));
        if !has_role && (is_off || !may_ask_instance) {
            return Err(Error::bad_config(format!("found no credentials for s3://{bucket}"))
                .with_help(AWS_HELP));
        }
        let quick = builder.clone().with_retry(retries(CREDENTIAL_RETRIES)).build();
        let found = quick.map_err(refused)?.credentials().clone();
        builder = builder.with_credentials(FetchedCredentials::new(found, &secrets, AWS_HELP));
    }
    Ok((builder.build().map_err(refused)?, secrets))
}

/// The credentials and the region that S3 would be used with, for signing requests to other services.
#[cfg(feature = "iceberg")]
pub(crate) fn aws_credentials(settings: &[Setting]) -> Result<(AwsCredentialProvider, String)> {
    let environment = environment();
    let (client, _) = s3_client("catalog", settings, &environment, None)?;
    let (config, _) = s3_config(settings, &environment)?;
    let region =
        config.get(S3Key::Region).or(config.get(S3Key::DefaultRegion)).unwrap_or("us-east-1");
    Ok((client.credentials().clone(), region.into()))
}

/// The options over the environment over the profile, as the AWS tools have it.
fn s3_config(settings: &[Setting], environment: &Environment) -> Result<(Config<S3Key>, Profile)> {
    use S3Key::*;
    const CREDENTIALS: &[S3Key] = &[AccessKeyId, SecretAccessKey, Token, WebIdentityTokenFile];
    const GROUPS: &[&[S3Key]] = &[CREDENTIALS, &[Endpoint, S3Endpoint], &[Region, DefaultRegion]];
    let chosen = settings.iter().rfind(|setting| is_profile(&setting.key));
    let given = Config::from_settings(settings);
    let mut inherited = Config::from_environment(environment, "AWS_");
    if let Some(endpoint) = environment.get("AWS_EC2_METADATA_SERVICE_ENDPOINT") {
        inherited.0.push((MetadataEndpoint, endpoint.trim_end_matches('/').into()));
    }
    if chosen.is_some() {
        inherited.0.retain(|(key, _)| !CREDENTIALS.contains(key));
    }
    let config = given.over(inherited, GROUPS);
    let name = chosen.map(|setting| &setting.value).or(environment.get("AWS_PROFILE"));
    let profile = Profile::read(name.map(String::as_str), environment);
    if config.has_any(CREDENTIALS) {
        // The profile still gives the region and the endpoint.
        let profile = profile.unwrap_or_default();
        return Ok((config.over(Config::of(profile.settings()), GROUPS), Profile::default()));
    }
    let profile = profile?;
    Ok((config.over(Config::of(profile.settings()), GROUPS), profile))
}

pub(super) fn gcs(
    bucket: &str,
    settings: &[Setting],
    environment: &Environment,
) -> Result<Arc<dyn ObjectStore>> {
    use GcsKey::*;
    let inherited = Config::from_environment(environment, "GOOGLE_");
    let credentials = [ServiceAccount, ServiceAccountKey, ApplicationCredentials];
    let config = Config::from_settings(settings).over(inherited, &[&credentials]);
    let secrets = config.secrets();
    let options = client_options(config.get(BaseUrl))?;
    let builder = GoogleCloudStorageBuilder::new().with_client_options(options);
    let builder = config
        .apply(builder, GoogleCloudStorageBuilder::with_config)
        .with_bucket_name(bucket_name(bucket)?);
    let refused = |error| secrets.refusal(&error, GCS_HELP);
    let quick = builder.clone().with_retry(retries(CREDENTIAL_RETRIES)).build().map_err(refused)?;
    let found = FetchedCredentials::new(quick.credentials().clone(), &secrets, GCS_HELP);
    let store = builder.with_credentials(found).with_retry(retries(REQUEST_RETRIES)).build();
    Ok(RedactingStore::wrap(store.map_err(refused)?, secrets))
}

pub(super) fn azure(
    authority: &str,
    settings: &[Setting],
    environment: &Environment,
) -> Result<Arc<dyn ObjectStore>> {
    let config = azure_config(settings, environment);
    let secrets = config.secrets();
    let options = client_options(config.get(AzureKey::Endpoint))?;
    let builder = MicrosoftAzureBuilder::new().with_client_options(options);
    let builder = config
        .apply(builder, MicrosoftAzureBuilder::with_config)
        .with_url(format!("az://{authority}"));
    let refused = |error| secrets.refusal(&error, AZURE_HELP);
    let quick = builder.clone().with_retry(retries(CREDENTIAL_RETRIES)).build().map_err(refused)?;
    let found = FetchedCredentials::new(quick.credentials().clone(), &secrets, AZURE_HELP);
    let store = builder.with_credentials(found).with_retry(retries(REQUEST_RETRIES)).build();
    Ok(RedactingStore::wrap(store.map_err(refused)?, secrets))
}

/// `container@account.dfs.core.windows.net`, also where only the settings name the account.
pub(super) fn azure_authority(authority: &str, settings: &[Setting]) -> String {
    if authority.contains('@') {
        return authority.replace(".blob.", ".dfs.");
    }
    match azure_config(settings, &environment()).get(AzureKey::AccountName) {
        Some(account) => format!("{authority}@{account}.dfs.core.windows.net"),
        None => authority.into(),
    }
}

/// Also takes the variables of Azure's own tools, which `object_store` does not know.
fn azure_config(settings: &[Setting], environment: &Environment) -> Config<AzureKey> {
    use AzureKey::*;
    let connection = environment.get("AZURE_STORAGE_CONNECTION_STRING").into_iter();
    let connection = connection.flat_map(|text| text.split(';')).filter_map(|p| p.split_once('='));
    let variables = environment.iter().map(|(name, value)| (&**name, &**value));
    let known = connection.chain(variables).filter_map(|(name, value)| {
        let key = match name.trim() {
            "AccountName" | "AZURE_STORAGE_ACCOUNT" => AccountName,
            "AccountKey" | "AZURE_STORAGE_KEY" => AccessKey,
            "SharedAccessSignature" => SasKey,
            "BlobEndpoint" => Endpoint,
            "UseDevelopmentStorage" => UseEmulator,
            "IDENTITY_ENDPOINT" => MsiEndpoint,
            _ => return None,
        };
        Some((key, value.to_owned()))
    });
    let credentials: &[&[_]] = &[&[AccessKey, SasKey, Token, ClientSecret, UseAzureCli]];
    let inherited = Config::from_environment(environment, "AZURE_");
    Config::from_settings(settings).over(inherited.over(Config(known.collect()), &[]), credentials)
}

fn bucket_name(bucket: &str) -> Result<&str> {
    match is_plain_name(bucket) {
        true => Ok(bucket),
        false => Err(Error::bad_config(format!("{bucket:?} is not a bucket's name"))
            .with_help("a server's address goes in --store-option endpoint=https://HOST:PORT")),
    }
}

fn is_true(value: &str) -> bool {
    matches!(&*value.to_lowercase(), "true" | "1" | "yes" | "y" | "on")
}

/// Credentials that must be fetched. If they never could be, there are none, and trying is futile.
#[derive(Debug)]
struct FetchedCredentials<T: Debug> {
    provider: Arc<dyn CredentialProvider<Credential = T>>,
    has_worked: AtomicBool,
    secrets: Secrets,
    help: &'static str,
}

impl<T: Debug> FetchedCredentials<T> {
    fn new(
        provider: Arc<dyn CredentialProvider<Credential = T>>,
        secrets: &Secrets,
        help: &'static str,
    ) -> Arc<Self> {
        Arc::new(Self { provider, has_worked: false.into(), secrets: secrets.clone(), help })
    }
}

#[async_trait]
impl<T: Debug> CredentialProvider for FetchedCredentials<T> {
    type Credential = T;

    async fn get_credential(&self) -> object_store::Result<Arc<T>> {
        match self.provider.get_credential().await {
            Err(error) if !self.has_worked.load(Ordering::Relaxed) => {
                Err(carry(self.secrets.refusal(&error, self.help).context("found no credentials")))
            }
            fetched => {
                self.has_worked.store(true, Ordering::Relaxed);
                fetched
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn variables(pairs: &[(&str, &str)]) -> Environment {
        pairs.iter().map(|(name, value)| (name.to_string(), value.to_string())).collect()
    }

    fn settings(texts: &[&str]) -> Vec<Setting> {
        texts.iter().map(|text| text.parse().unwrap()).collect()
    }

    #[test]
    fn options_win_over_the_environment_and_that_over_the_profile() {
        let home = tempfile::tempdir().unwrap();
        std::fs::create_dir(home.path().join(".aws")).unwrap();
        let credentials = "[work]\naws_access_key_id = filed\naws_secret_access_key = s\n";
        std::fs::write(home.path().join(".aws/credentials"), credentials).unwrap();
        let config = "[profile work]\nregion = eu-west-1\ns3 =\n  region = nested\n";
        std::fs::write(home.path().join(".aws/config"), config).unwrap();
        let mut environment =
            variables(&[("HOME", home.path().to_str().unwrap()), ("AWS_PROFILE", "work")]);
        let resolve = |given: &[&str], environment: &Environment| {
            let (config, _) = s3_config(&settings(given), environment).unwrap();
            let keys = [S3Key::AccessKeyId, S3Key::Token, S3Key::Region];
            keys.map(|key| config.get(key).unwrap_or("-")).join(" ")
        };
        assert_eq!(resolve(&[], &environment), "filed - eu-west-1");
        environment.extend(variables(&[("AWS_ACCESS_KEY_ID", "set"), ("AWS_SESSION_TOKEN", "t")]));
        assert_eq!(resolve(&[], &environment), "set t eu-west-1");
        assert_eq!(resolve(&["access_key_id=given"], &environment), "given - eu-west-1");
        assert_eq!(resolve(&["profile=work", "region=r"], &environment), "filed - r");
        let error = s3_config(&settings(&["profile=play"]), &environment).err().unwrap();
        assert!(error.message().contains("\"play\""), "{error}");
    }

    /// Making a client sends nothing.
    #[test]
    fn no_credentials_are_refused_at_once_where_no_role_can_help() {
        for variable in
            [("AWS_ENDPOINT_URL", "http://127.0.0.1:1"), ("AWS_EC2_METADATA_DISABLED", "true")]
        {
            let error = s3("bucket", &[], &variables(&[variable])).unwrap_err();
            assert_eq!(error.message(), "found no credentials for s3://bucket");
        }
    }

    #[test]
    fn an_azure_connection_string_is_understood() {
        let text = "DefaultEndpointsProtocol=https;AccountName=acme;AccountKey=a2V5==;";
        let config = azure_config(&[], &variables(&[("AZURE_STORAGE_CONNECTION_STRING", text)]));
        assert_eq!(config.get(AzureKey::AccountName), Some("acme"));
        assert_eq!(config.get(AzureKey::AccessKey), Some("a2V5=="));
    }
}
