//! A bucket's settings: a statement's options, and the environment for whatever those leave open.

use std::collections::{BTreeMap, HashMap};
use std::fmt;

use datafusion::common::{config_datafusion_err, config_err};
use datafusion::error::Result;
use itertools::Itertools;
use url::Url;

use super::location::is_store_option;

const KEYS: [&str; 2] = ["access_key_id", "secret_access_key"];

/// A cloud's object store.
pub(super) struct Service {
    /// The prefix of option names, as in `aws.region`.
    option_prefix: &'static str,
    variable_prefix: &'static str,
    /// Each option, and other names for it, in options or variables.
    options: &'static [(&'static str, &'static [&'static str])],
    /// The credential options. If a statement gives any, all of them are ignored in the environment.
    credentials: &'static [&'static str],
}

const S3: Service = Service {
    option_prefix: "aws",
    variable_prefix: "AWS_",
    options: &[
        ("access_key_id", &[]),
        ("secret_access_key", &[]),
        ("session_token", &["token"]),
        // If several of these variables are set, the last in the list wins.
        ("region", &["default_region", "region"]),
        ("endpoint", &["oss.endpoint", "cos.endpoint", "endpoint", "endpoint_url", "endpoint_url_s3"]),
        ("allow_http", &[]),
        ("skip_signature", &["nosign"]),
    ],
    credentials: &["access_key_id", "secret_access_key", "session_token", "skip_signature"],
};

const GCS: Service = Service {
    option_prefix: "gcp",
    variable_prefix: "GOOGLE_",
    options: &[
        ("service_account_path", &["service_account"]),
        ("service_account_key", &[]),
        ("application_credentials_path", &["application_credentials"]),
    ],
    credentials: &["service_account_path", "service_account_key", "application_credentials_path"],
};

impl Service {
    /// The service of `url`, or `None` if it is not in a bucket.
    pub fn of(url: &Url) -> Option<&'static Self> {
        match url.scheme() {
            "s3" | "s3a" | "oss" | "cos" => Some(&S3),
            "gs" | "gcs" => Some(&GCS),
            _ => None,
        }
    }

    pub fn is_s3(&self) -> bool {
        self.option_prefix == S3.option_prefix
    }

    /// The option that `name` stands for, and its rank among that option's names.
    fn option_named(&self, name: &str) -> Option<(&'static str, usize)> {
        self.options.iter().find_map(|(option, others)| {
            let rank = others.iter().position(|other| *other == name);
            (*option == name || rank.is_some()).then(|| (*option, rank.unwrap_or(0)))
        })
    }
}

/// Whether `url` is in a bucket whose store has the option `name`, without its prefix.
pub fn takes_option(url: &str, name: &str) -> bool {
    Url::parse(url).ok().and_then(|url| Service::of(&url)?.option_named(name)).is_some()
}

/// A store's settings, by the names that `object_store` has for them, without the service's prefix.
#[derive(Clone, PartialEq, Eq)]
pub(super) struct Settings {
    values: BTreeMap<String, String>,
    /// Whether the statement, and not the environment, says how to sign requests.
    pub has_explicit_credentials: bool,
}

/// Shows only the names, since the values can be secrets.
impl fmt::Debug for Settings {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.debug_list().entries(self.values.keys()).finish()
    }
}

/// A value, and the option or variable that gave it.
struct SourcedValue {
    value: String,
    source: String,
}

impl Settings {
    /// Merges a statement's `options` with the environment. Options that are not for a store are ignored.
    pub fn new(service: &Service, options: &HashMap<String, String>) -> Result<Self> {
        let mut explicit = BTreeMap::new();
        // Sorted, so that of two names for one option the same one always wins.
        for (source, value) in options.iter().filter(|(name, _)| is_store_option(name)).sorted() {
            let lower = source.to_lowercase();
            let name = lower.split_once('.').filter(|(prefix, _)| (*prefix == "gcp") != service.is_s3());
            let Some((name, _)) = name.and_then(|(_, name)| service.option_named(name)) else {
                let mut known = service.options.iter().map(|(name, _)| format!("{}.{name}", service.option_prefix));
                return config_err!("{source} is no option of this store: use {}", known.join(", "));
            };
            explicit
                .insert(name.to_owned(), SourcedValue { value: value.clone(), source: format!("the option {source}") });
        }
        let is_explicit =
            |name: &str| explicit.get(name).is_some_and(|given| !(name == "skip_signature" && is_false(&given.value)));
        let has_explicit_credentials = service.credentials.iter().any(|name| is_explicit(name));
        let has_keys = KEYS.iter().all(|key| explicit.contains_key(*key));
        if let Some(given) =
            KEYS.iter().chain(&["session_token"]).find_map(|name| explicit.get(*name)).filter(|_| !has_keys)
        {
            return config_err!(
                "{} needs both aws.access_key_id and aws.secret_access_key: give both, or none of them",
                given.source
            );
        }

        let mut all = from_variables(service);
        all.retain(|name, _| !(has_explicit_credentials && service.credentials.contains(&name.as_str())));
        all.extend(explicit);
        let allows_http = all.get("allow_http").is_some_and(|given| !is_false(&given.value));
        all.iter().try_for_each(|(name, given)| check(name, given, allows_http))?;
        Ok(Self {
            values: all.into_iter().map(|(name, given)| (name, given.value)).collect(),
            has_explicit_credentials,
        })
    }

    pub fn get(&self, name: &str) -> Option<&str> {
        self.values.get(name).map(String::as_str)
    }

    pub fn is_unsigned(&self) -> bool {
        self.get("skip_signature").is_some_and(|value| !is_false(value))
    }

    pub fn iter(&self) -> impl Iterator<Item = (&str, &str)> {
        self.values.iter().map(|(name, value)| (name.as_str(), value.as_str()))
    }
}

/// Reads the service's environment variables. An empty variable counts as unset.
fn from_variables(service: &Service) -> BTreeMap<String, SourcedValue> {
    let variable = |(source, value): (std::ffi::OsString, std::ffi::OsString)| {
        let (source, value) = (source.into_string().ok()?, value.into_string().ok().filter(|value| !value.is_empty())?);
        let is_unprefixed = !service.is_s3() && source == "SERVICE_ACCOUNT";
        let name = if is_unprefixed { &source } else { source.strip_prefix(service.variable_prefix)? }.to_lowercase();
        let (name, rank) = service.option_named(&name).map_or((name, 0), |(option, rank)| (option.into(), rank));
        Some((rank, name, SourcedValue { value, source: format!("the variable {source}") }))
    };
    let variables = std::env::vars_os().filter_map(variable).sorted_by_key(|(rank, ..)| *rank);
    variables.map(|(_, name, given)| (name, given)).collect()
}

fn is_false(text: &str) -> bool {
    ["0", "false", "off", "no", "n"].iter().any(|no| no.eq_ignore_ascii_case(text))
}

/// Validates a value, since `object_store` panics on one that it cannot put into a URL or a header. No message quotes
/// the value, which may be a secret.
fn check(name: &str, SourcedValue { value, source }: &SourcedValue, allows_http: bool) -> Result<()> {
    let is_in_requests = KEYS.contains(&name) || ["session_token", "region", "endpoint"].contains(&name);
    if is_in_requests
        && (value.is_empty() || !value.bytes().all(|byte| byte.is_ascii_graphic() || (byte == b' ' && name == KEYS[1])))
    {
        return config_err!(
            "{source} is empty, or has a space, a line break or a character that is not ASCII: remove that"
        );
    }
    match name {
        "endpoint" => {
            let is_plain = |url: &Url| {
                url.has_host()
                    && matches!(url.scheme(), "http" | "https")
                    && !value.contains(['"', '<', '>', '\\', '`', '{', '}'])
            };
            let url = Url::parse(value).ok().filter(|url| is_plain(url) && value.contains("://"));
            let url =
                url.ok_or_else(|| config_datafusion_err!("{source} is no URL: write it as 'https://host:port'"))?;
            if url.scheme() == "http" && !allows_http {
                return config_err!(
                    "{source} is not HTTPS: to allow that, set the option aws.allow_http or the variable AWS_ALLOW_HTTP to true"
                );
            }
        }
        "region" if !value.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-_.".contains(&byte)) => {
            return config_err!("{source} is no region: write it as 'us-east-1'");
        }
        "allow_http" | "skip_signature"
            if !is_false(value) && !["1", "true", "on", "yes", "y"].contains(&value.to_lowercase().as_str()) =>
        {
            return config_err!("{source} is neither true nor false: write one of those");
        }
        _ => {}
    }
    Ok(())
}
