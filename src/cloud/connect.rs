//! Making a store from its settings.

use std::collections::HashMap;
use std::sync::Arc;

use aws_config::BehaviorVersion;
use datafusion::common::config_err;
use datafusion::error::Result;
use object_store::aws::{AmazonS3Builder, resolve_bucket_region};
use object_store::gcp::GoogleCloudStorageBuilder;
use object_store::http::HttpBuilder;
use object_store::{ClientOptions, ObjectStore};
use url::Url;

use super::credentials;
use super::settings::{Service, Settings};

pub(super) type Store = Arc<dyn ObjectStore>;

/// Builds the store of `url` from the environment, without any request. It finds its credentials once it needs them.
pub fn from_environment(url: &Url) -> Result<Store> {
    match Service::of(url) {
        Some(service) if service.is_s3() => Ok(Arc::new(s3(url, &Settings::new(service, &HashMap::new())?)?.build()?)),
        Some(service) => gcs(url, &Settings::new(service, &HashMap::new())?),
        None if matches!(url.scheme(), "http" | "https") => {
            let builder = HttpBuilder::new().with_client_options(ClientOptions::new().with_allow_http(true));
            Ok(Arc::new(builder.with_url(url.origin().ascii_serialization()).build()?))
        }
        None => {
            config_err!("there is no store for {}://: use a path, or s3, gs, oss, cos, http or https", url.scheme())
        }
    }
}

/// Whether the bucket is Amazon's own, and so Amazon can be asked for its region.
pub(super) fn is_on_aws(url: &Url, settings: &Settings) -> bool {
    url.scheme().starts_with("s3") && settings.get("endpoint").is_none()
}

/// Builds the store of the bucket that `url` is in. With `finds_region`, any configured region is ignored.
pub(super) async fn connect(url: &Url, service: &Service, settings: &Settings, finds_region: bool) -> Result<Store> {
    if !service.is_s3() {
        return gcs(url, settings);
    }
    let mut builder = s3(url, settings)?;
    let mut has_region = settings.get("region").is_some();
    let has_credentials =
        settings.has_explicit_credentials || settings.is_unsigned() || settings.get("access_key_id").is_some();
    if url.scheme().starts_with("s3")
        && (!has_credentials || (!has_region && !settings.has_explicit_credentials && is_on_aws(url, settings)))
    {
        let mut loader = aws_config::defaults(BehaviorVersion::latest());
        if let Some(region) = settings.get("region") {
            loader = loader.region(aws_config::Region::new(region.to_owned()));
        }
        let config = Box::pin(loader.load()).await;
        if let Some(region) = config.region() {
            (builder, has_region) = (builder.with_region(region.as_ref()), true);
        }
        if !has_credentials {
            builder = match Box::pin(credentials::from_sdk(&config)).await? {
                Some(credentials) => builder.with_credentials(credentials),
                // A public bucket needs none.
                None => builder.with_skip_signature(true),
            };
        }
    }
    if is_on_aws(url, settings) && (finds_region || !has_region) {
        builder = builder.with_region(resolve_bucket_region(bucket_of(url)?, &ClientOptions::new()).await?);
    }
    Ok(Arc::new(builder.build()?))
}

fn s3(url: &Url, settings: &Settings) -> Result<AmazonS3Builder> {
    let mut builder = AmazonS3Builder::new();
    for (name, value) in settings.iter() {
        if let Ok(key) = format!("aws_{name}").parse() {
            builder = builder.with_config(key, value);
        }
    }
    if matches!(url.scheme(), "oss" | "cos") {
        if settings.get("endpoint").is_none() {
            return config_err!("{}:// needs an endpoint: give the option aws.endpoint", url.scheme());
        }
        // The endpoint of an OSS bucket has the bucket in its host.
        builder = builder.with_virtual_hosted_style_request(url.scheme() == "oss");
    }
    Ok(builder.with_bucket_name(bucket_of(url)?))
}

fn gcs(url: &Url, settings: &Settings) -> Result<Store> {
    let mut builder = GoogleCloudStorageBuilder::new();
    for (name, value) in settings.iter() {
        let name = if name == "application_credentials_path" { "application_credentials" } else { name };
        if let Ok(key) = format!("google_{name}").parse() {
            builder = builder.with_config(key, value);
        }
    }
    Ok(Arc::new(builder.with_bucket_name(bucket_of(url)?).build()?))
}

fn bucket_of(url: &Url) -> Result<&str> {
    let is_a_name = |name: &&str| {
        !name.is_empty() && name.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-_.".contains(&byte))
    };
    match url.host_str().filter(is_a_name) {
        Some(bucket) => Ok(bucket),
        None => config_err!("{url} names no bucket: write it as {}://bucket/path", url.scheme()),
    }
}
