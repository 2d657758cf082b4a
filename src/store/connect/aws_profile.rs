//! The profiles in `~/.aws`, which `object_store` does not read.

use std::collections::BTreeMap;
use std::fmt;
use std::process::{Command, Stdio};
use std::sync::Arc;

use async_trait::async_trait;
use chrono::{DateTime, TimeDelta, Utc};
use object_store::CredentialProvider;
use object_store::aws::AwsCredential;
use serde::Deserialize;

use super::cloud::Environment;
use super::redact::carry;
use crate::{Error, Result};

/// How long before they expire credentials are fetched again.
const MARGIN: TimeDelta = TimeDelta::minutes(5);

#[derive(Default)]
pub(super) struct Profile {
    name: String,
    values: BTreeMap<String, String>,
}

impl Profile {
    /// The profile of this name, which must exist, or else the default one if there is one.
    pub fn read(name: Option<&str>, environment: &Environment) -> Result<Self> {
        let mut profile = Self { name: name.unwrap_or("default").into(), ..Self::default() };
        let mut is_found = false;
        for (variable, file) in
            [("AWS_CONFIG_FILE", "config"), ("AWS_SHARED_CREDENTIALS_FILE", "credentials")]
        {
            let in_home = || Some(format!("{}/.aws/{file}", environment.get("HOME")?));
            let path = environment.get(variable).cloned().or_else(in_home);
            if let Some(text) = path.and_then(|path| std::fs::read_to_string(path).ok()) {
                is_found |= profile.take_from(&text);
            }
        }
        if !is_found && profile.name != "default" {
            return Err(Error::bad_config(format!("there is no AWS profile {:?}", profile.name))
                .with_help("it is looked for in ~/.aws/credentials and ~/.aws/config"));
        }
        Ok(profile)
    }

    /// Adds the values of this profile's section, and says whether there is one.
    fn take_from(&mut self, text: &str) -> bool {
        let (mut is_found, mut is_inside, mut is_nested) = (false, false, false);
        for line in text.trim_start_matches('\u{feff}').lines() {
            if let Some((section, _)) =
                line.trim().strip_prefix('[').and_then(|l| l.split_once(']'))
            {
                let section = section.trim();
                is_inside = section.strip_prefix("profile ").unwrap_or(section).trim() == self.name;
                is_found |= is_inside;
                is_nested = false;
            } else if let Some((key, value)) = line.split_once('=').filter(|_| is_inside) {
                // The indented lines after `s3 =` belong to it.
                if is_nested && line.starts_with(char::is_whitespace) {
                    continue;
                }
                is_nested = value.trim().is_empty();
                if !is_nested {
                    self.values.insert(key.trim().to_lowercase(), value.trim().into());
                }
            }
        }
        is_found
    }

    /// What `object_store` can use as it stands.
    pub fn settings(&self) -> impl Iterator<Item = (&str, &str)> {
        // Keys beside a role are only the means to assume it.
        let has_role = self.values.contains_key("role_arn");
        let pairs = self.values.iter().map(|(key, value)| (&**key, &**value));
        pairs.filter(move |(key, _)| match *key {
            "aws_access_key_id" | "aws_secret_access_key" | "aws_session_token" => !has_role,
            other => matches!(other, "region" | "endpoint_url"),
        })
    }

    /// The program that yields this profile's credentials, if it takes one.
    pub fn process(&self) -> Option<Process> {
        let has = |key| self.values.contains_key(key);
        let words =
            if ["role_arn", "sso_session", "sso_start_url", "login_session"].into_iter().any(has) {
                vec!["aws", "configure", "export-credentials", "--profile", &self.name]
            } else {
                vec!["sh", "-c", self.values.get("credential_process")?]
            };
        let words = words.into_iter().map(String::from).collect();
        Some(Process { profile: self.name.clone(), words, cached: Default::default() })
    }
}

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct Printed {
    access_key_id: String,
    secret_access_key: String,
    session_token: Option<String>,
    expiration: Option<DateTime<Utc>>,
}

type Cached = (Arc<AwsCredential>, Option<DateTime<Utc>>);

/// Credentials that a program prints, in the form of AWS's `credential_process`.
pub(super) struct Process {
    profile: String,
    words: Vec<String>,
    cached: tokio::sync::Mutex<Option<Cached>>,
}

impl Process {
    async fn run(&self) -> Result<Cached> {
        let mut command = Command::new(&self.words[0]);
        // Stdin may be the job's input. What the program tells its user goes to the user.
        command.args(&self.words[1..]).stdin(Stdio::null()).stderr(Stdio::inherit());
        let printed = match tokio::task::spawn_blocking(move || command.output()).await? {
            Err(error) => Err(format!("cannot run {}: {error}", self.words[0])),
            Ok(output) if !output.status.success() => {
                Err(format!("its program ended with {}", output.status))
            }
            // The parser's message could quote a secret.
            Ok(output) => serde_json::from_slice::<Printed>(&output.stdout)
                .map_err(|_| "its program did not print credentials".into()),
        };
        let printed = printed.map_err(|reason| {
            Error::bad_config(format!(
                "no credentials from AWS profile {:?}: {reason}",
                self.profile
            ))
            .with_help("a role or a single sign-on needs the AWS CLI 2, and a current login")
        })?;
        let credential = AwsCredential {
            key_id: printed.access_key_id,
            secret_key: printed.secret_access_key,
            token: printed.session_token,
        };
        Ok((Arc::new(credential), printed.expiration))
    }
}

impl fmt::Debug for Process {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "AWS profile {:?}", self.profile)
    }
}

#[async_trait]
impl CredentialProvider for Process {
    type Credential = AwsCredential;

    async fn get_credential(&self) -> object_store::Result<Arc<AwsCredential>> {
        let mut cached = self.cached.lock().await;
        match &*cached {
            Some((credential, expiry)) if expiry.is_none_or(|at| Utc::now() + MARGIN < at) => {
                Ok(credential.clone())
            }
            _ => Ok(cached.insert(self.run().await.map_err(carry)?).0.clone()),
        }
    }
}
