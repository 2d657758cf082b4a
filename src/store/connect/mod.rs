//! Clients for remote stores.

#[cfg(feature = "cloud")]
mod aws_profile;
#[cfg(feature = "cloud")]
mod cloud;
#[cfg(feature = "hdfs")]
mod hdfs;
#[cfg(feature = "cloud")]
mod redact;

use std::sync::Arc;

use object_store::ObjectStore;
use object_store::path::Path;

use crate::options::{Setting, is_plain_name};
use crate::{Error, Result};

/// The store that a URL such as `s3://bucket/a b/c` names, and the path within it, taken literally.
///
/// Nothing is sent yet. One list of settings serves all of a job's stores, so each takes its own.
pub(crate) fn connect(url: &str, settings: &[Setting]) -> Result<(Arc<dyn ObjectStore>, Path)> {
    let (scheme, authority, path) = split(url)?;
    settings.iter().try_for_each(check)?;
    let path = Path::parse(path.trim_matches('/')).map_err(|error| {
        Error::bad_config(format!("{scheme}://{authority}: {error}"))
            .with_help("write the path without empty parts, `.` or `..`")
    });
    Ok((client(&scheme, authority, settings)?, path?))
}

#[cfg(feature = "iceberg")]
pub(crate) use self::cloud::aws_credentials;

#[cfg(feature = "iceberg")]
impl super::Store {
    /// A directory in S3, with credentials that somebody else provides.
    pub(crate) fn open_s3(
        url: &str,
        settings: &[Setting],
        credentials: object_store::aws::AwsCredentialProvider,
    ) -> Result<Self> {
        let (_, bucket, path) = split(url)?;
        settings.iter().try_for_each(check)?;
        let (client, secrets) =
            cloud::s3_client(bucket, settings, &cloud::environment(), Some(credentials))?;
        let root = Path::parse(path.trim_matches('/')).map_err(object_store::Error::from)?;
        Ok(Self::at(url, redact::RedactingStore::wrap(client, secrets), root))
    }
}

/// One spelling for all the URLs of a location, such as `s3://` and `s3a://`. It has no password.
#[cfg_attr(not(feature = "cloud"), allow(unused_variables))]
pub(crate) fn canonical_url(url: &str, settings: &[Setting]) -> String {
    let url = super::without_password(url);
    let (scheme, rest) = url.split_once("://").unwrap_or_default();
    let (authority, path) = rest.split_at(rest.find('/').unwrap_or(rest.len()));
    let (scheme, path) = (scheme.to_lowercase(), path.trim_start_matches('/'));
    let store = match &*scheme {
        "s3" | "s3a" => format!("s3://{authority}"),
        "gs" | "gcs" => format!("gs://{authority}"),
        #[cfg(feature = "cloud")]
        "az" | "abfs" | "abfss" => format!("az://{}", cloud::azure_authority(authority, settings)),
        #[cfg(feature = "hdfs")]
        "hdfs" => {
            let host = authority.strip_suffix(&format!(":{}", hdfs::DEFAULT_PORT));
            format!("hdfs://{}", host.unwrap_or(authority))
        }
        _ => format!("{scheme}://{authority}"),
    };
    super::join(&store, path)
}

#[cfg_attr(not(any(feature = "cloud", feature = "hdfs")), allow(unused_variables))]
fn client(scheme: &str, authority: &str, settings: &[Setting]) -> Result<Arc<dyn ObjectStore>> {
    match scheme {
        #[cfg(feature = "cloud")]
        "s3" | "s3a" => cloud::s3(authority, settings, &cloud::environment()),
        #[cfg(feature = "cloud")]
        "gs" | "gcs" => cloud::gcs(authority, settings, &cloud::environment()),
        #[cfg(feature = "cloud")]
        "az" | "abfs" | "abfss" => cloud::azure(authority, settings, &cloud::environment()),
        #[cfg(feature = "hdfs")]
        "hdfs" | "viewfs" => hdfs::connect(scheme, authority, settings),
        _ => Err(Error::bad_config(format!("{scheme}:// is not a kind of store in this build"))
            .with_help(
                "give a local path, or s3://, gs:// or az:// (the feature `cloud`), \
                 or hdfs:// (the feature `hdfs`)",
            )),
    }
}

/// A URL's scheme, authority and path. One with a secret is refused here, so that any other may be
/// shown and saved.
fn split(url: &str) -> Result<(String, &str, &str)> {
    let (scheme, rest) = url.split_once("://").unwrap_or_default();
    let scheme = scheme.to_lowercase();
    let (authority, path) = rest.split_once('/').unwrap_or((rest, ""));
    // Azure's `container@account` is a name, not a user. A password may have a `/` in it.
    let has_user = authority.contains('@') && !matches!(&*scheme, "az" | "abfs" | "abfss");
    let has_password = authority
        .rsplit_once(':')
        .is_some_and(|(_, port)| port.parse::<u16>().is_err() && !port.ends_with(']'));
    let has_signature = rest.split_once('?').is_some_and(|(_, query)| {
        query.contains("sig=") || query.to_lowercase().contains("signature=")
    });
    if has_user || has_password || has_signature {
        return Err(Error::bad_config(format!(
            "the {scheme}:// URL holds a user, a password, a signature or a bad port"
        ))
        .with_help("give credentials in the environment, or with --store-option"));
    }
    Ok((scheme, authority, path))
}

/// Refuses a setting that no store knows, without showing its value.
fn check(Setting { key, .. }: &Setting) -> Result<()> {
    if !is_plain_name(key) {
        return Err(Error::bad_config("a store option is not of the form KEY=VALUE"));
    }
    let is_of_a_connector = ["fs.s3", "fs.gs", "fs.azure"].iter().any(|p| key.starts_with(p));
    let is_known = key.contains('.') && !is_of_a_connector;
    #[cfg(feature = "cloud")]
    let is_known = is_known || cloud::knows(key);
    match is_known {
        true => Ok(()),
        false => Err(Error::bad_config(format!("there is no store option {key:?}")).with_help(
            "the options are object_store's, like endpoint, region, access_key_id and \
             secret_access_key, and Hadoop's for HDFS, like dfs.replication",
        )),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_url_with_a_secret_is_refused_without_showing_it() {
        for url in [
            "s3://key:hunter2@bucket/a",
            "s3://key:hunter2/more@bucket/a",
            "hdfs://me:hunter2@host:8020/a",
            "abfs://box:hunter2@account.dfs.core.windows.net/a",
            "az://box/a?sv=1&sig=hunter2",
            "ftp://me:hunter2@host/a",
        ] {
            let error = connect(url, &[]).unwrap_err();
            assert!(!error.to_string().contains("hunter2"), "{error}");
        }
    }

    #[test]
    fn a_mistyped_option_is_refused_without_showing_its_value() {
        for text in ["hunter2", "secret: hunter2=", "secret_acces_key=hunter2", "fs.s3a.k=hunter2"]
        {
            let error = check(&text.parse().unwrap()).unwrap_err();
            assert!(!error.to_string().contains("hunter2"), "{error}");
        }
    }

    #[cfg(all(feature = "cloud", feature = "hdfs"))]
    #[test]
    fn the_spellings_of_a_location_are_one() {
        let settings = ["account_name=acme".parse().unwrap()];
        for spellings in [
            ["s3://b/d", "S3A://b/d/", "s3://b//d"],
            ["gs://b/d", "gcs://b/d", "GS://b/d/"],
            [
                "az://b/d",
                "abfss://b@acme.dfs.core.windows.net/d",
                "az://b@acme.blob.core.windows.net/d",
            ],
            ["hdfs://host/d", "hdfs://host:8020/d", "hdfs://host:8020/d/"],
        ] {
            let [first, second, third] = spellings.map(|url| canonical_url(url, &settings));
            assert_eq!([&first, &first], [&second, &third]);
        }
        let other = canonical_url("abfs://b@other.dfs.core.windows.net/d", &settings);
        assert_ne!(other, canonical_url("az://b/d", &settings));
    }

    #[cfg(feature = "cloud")]
    #[test]
    fn a_path_is_taken_literally() {
        let settings = ["access_key_id=a", "secret_access_key=b", "endpoint=http://127.0.0.1:1"];
        let settings = settings.map(|text| text.parse().unwrap());
        let (_, path) = connect("S3A://bucket/a b/5%25/Köln#?/", &settings).unwrap();
        assert_eq!(path.as_ref(), "a b/5%25/Köln#?");
    }
}
