//! Credentials from the AWS SDK's sources: variables, profiles, SSO, a process, or a role.

use std::error::Error;
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use async_trait::async_trait;
use aws_config::SdkConfig;
use aws_credential_types::Credentials;
use aws_credential_types::provider::error::CredentialsError;
use aws_credential_types::provider::{ProvideCredentials, SharedCredentialsProvider};
use object_store::aws::{AwsCredential, AwsCredentialProvider};
use object_store::{CredentialProvider, Result};
use tokio::sync::Mutex;

/// Credentials are fetched again this long before they expire, or halfway there if that is later.
const RENEWAL_MARGIN: Duration = Duration::from_secs(300);
/// Credentials with no expiry, such as those in a profile's file, are read again this often.
const DEFAULT_LIFETIME: Duration = Duration::from_secs(900);

/// Returns a provider of the SDK's credentials, or `None` if no source has any.
pub(super) async fn from_sdk(config: &SdkConfig) -> Result<Option<AwsCredentialProvider>> {
    let Some(source) = config.credentials_provider() else {
        return Ok(None);
    };
    match source.provide_credentials().await {
        Ok(first) => Ok(Some(Arc::new(Cached { source, current: Mutex::new(Fetched::of(&first)) }))),
        Err(CredentialsError::CredentialsNotLoaded(_)) => Ok(None),
        Err(error) => Err(unavailable(&error)),
    }
}

/// Caches credentials. The SDK caches only inside its own clients, so its sources would be asked before every request.
#[derive(Debug)]
struct Cached {
    source: SharedCredentialsProvider,
    current: Mutex<Fetched>,
}

#[derive(Debug)]
struct Fetched {
    credential: Arc<AwsCredential>,
    renew_at: SystemTime,
}

impl Fetched {
    fn of(credentials: &Credentials) -> Self {
        let now = SystemTime::now();
        let left = credentials
            .expiry()
            .map_or(DEFAULT_LIFETIME + RENEWAL_MARGIN, |expiry| expiry.duration_since(now).unwrap_or_default());
        let credential = AwsCredential {
            key_id: credentials.access_key_id().into(),
            secret_key: credentials.secret_access_key().into(),
            token: credentials.session_token().map(String::from),
        };
        Self { credential: Arc::new(credential), renew_at: now + left.saturating_sub(RENEWAL_MARGIN).max(left / 2) }
    }
}

#[async_trait]
impl CredentialProvider for Cached {
    type Credential = AwsCredential;

    async fn get_credential(&self) -> Result<Arc<AwsCredential>> {
        // Held while fetching, so that the requests that wait share one fetch.
        let mut current = self.current.lock().await;
        if SystemTime::now() >= current.renew_at {
            *current = Fetched::of(&self.source.provide_credentials().await.map_err(|error| unavailable(&error))?);
        }
        Ok(current.credential.clone())
    }
}

fn unavailable(error: &CredentialsError) -> object_store::Error {
    let reason = error.source().map(|source| format!(": {source}")).unwrap_or_default();
    object_store::Error::Unauthenticated { path: "S3".into(), source: format!("{error}{reason}").into() }
}
