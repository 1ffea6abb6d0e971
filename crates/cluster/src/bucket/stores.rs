//! Sets up `object_store` for each cloud.
//!
//! A builder that gets no keys asks the cloud's metadata address. So each login is matched here by name, and only
//! the role goes without keys.

use std::io;
use std::time::Duration;

use async_trait::async_trait;
use hyper::Request;
use object_store::aws::{AmazonS3, AmazonS3Builder};
use object_store::azure::{AzureAuthorizer, MicrosoftAzure, MicrosoftAzureBuilder};
use object_store::client::{HttpRequestBody, HttpService};
use object_store::gcp::{GoogleCloudStorage, GoogleCloudStorageBuilder};
use object_store::list::PaginatedListStore;
use object_store::path::Path;
use object_store::{BackoffConfig, ObjectStore, ObjectStoreExt, RetryConfig};
use wire::platform::{LISTED_AT_ONCE, Platform};

use super::failure::explain;
use super::transport::Transport;
use crate::config::{BucketConfig, BucketLogin, Cloud, Secret};

/// The callers have the deadlines, and try again later.
const RETRIES: RetryConfig = RetryConfig {
    backoff: BackoffConfig {
        init_backoff: Duration::from_millis(25),
        max_backoff: Duration::from_millis(200),
        base: 2.0,
    },
    max_retries: 2,
    retry_timeout: Duration::from_secs(5),
};
const NO_LOGIN: &str =
    "the bucket has no credentials; set its keys, or remote.storage.use.instance.role=true";

/// What differs between the clouds.
#[async_trait]
pub trait Store: Send + Sync {
    fn objects(&self) -> &dyn ObjectStore;

    fn pages(&self) -> &dyn PaginatedListStore;

    fn page_size(&self) -> usize {
        LISTED_AT_ONCE
    }

    async fn delete(&self, path: &Path) -> io::Result<()> {
        self.objects().delete(path).await.map_err(explain)
    }
}

pub fn build(
    platform: &Platform,
    config: &BucketConfig,
    cloud: Cloud,
    bucket: &str,
) -> Result<Box<dyn Store>, String> {
    let transport = Transport::new(platform, config.truststore.as_deref())?;
    Ok(match cloud {
        Cloud::S3 => Box::new(Plain(s3(transport, config, bucket)?)),
        Cloud::Google => Box::new(Plain(google(transport, config, bucket)?)),
        Cloud::Azure => Box::new(azure(transport, config, bucket)?),
    })
}

fn s3(transport: Transport, config: &BucketConfig, bucket: &str) -> Result<AmazonS3, String> {
    let mut builder = AmazonS3Builder::new()
        .with_http_connector(transport)
        .with_retry(RETRIES)
        .with_bucket_name(bucket)
        .with_disable_bulk_delete(true);
    if let Some(region) = &config.region {
        builder = builder.with_region(region);
    }
    builder = match &config.endpoint {
        Some(endpoint) => builder.with_endpoint(endpoint),
        // Amazon prefers the bucket in the host name, but its certificate covers no name with a dot.
        None => builder.with_virtual_hosted_style_request(!bucket.contains(['.', '_', '='])),
    };
    builder = match &config.login {
        Some(BucketLogin::Keys { id, secret, token }) => {
            let builder = builder.with_access_key_id(&id.0).with_secret_access_key(&secret.0);
            token.iter().fold(builder, |builder, token| builder.with_token(&token.0))
        }
        Some(BucketLogin::Role { variables, .. }) => role_options(variables, "AWS_")
            .fold(builder, |builder, (key, value)| builder.with_config(key, value)),
        Some(BucketLogin::ServiceAccount(_)) | None => return Err(NO_LOGIN.into()),
    };
    builder.build().map_err(|error| explain(error).to_string())
}

fn google(transport: Transport, config: &BucketConfig, bucket: &str) -> Result<GoogleCloudStorage, String> {
    let mut builder = GoogleCloudStorageBuilder::new()
        .with_http_connector(transport)
        .with_retry(RETRIES)
        .with_bucket_name(bucket)
        .with_disable_bulk_delete(true);
    if let Some(endpoint) = &config.endpoint {
        builder = builder.with_base_url(endpoint);
    }
    match &config.login {
        // The builder's own error can quote the key.
        Some(BucketLogin::ServiceAccount(key)) => builder.with_service_account_key(&key.0).build().map_err(|_| {
            "remote.storage.service.account.key is not a whole, valid key; give its JSON file as Google made it".into()
        }),
        Some(BucketLogin::Role { .. }) => builder.build().map_err(|error| explain(error).to_string()),
        Some(BucketLogin::Keys { .. }) | None => Err(NO_LOGIN.into()),
    }
}

fn azure(transport: Transport, config: &BucketConfig, container: &str) -> Result<Azure, String> {
    let builder = MicrosoftAzureBuilder::new()
        .with_http_connector(transport.clone())
        .with_retry(RETRIES)
        .with_container_name(container);
    let (Secret(account), builder) = match &config.login {
        Some(BucketLogin::Keys { id, secret, .. }) => (id, builder.with_access_key(&secret.0)),
        Some(BucketLogin::Role { azure_account: Some(account), variables }) => {
            let options = role_options(variables, "AZURE_");
            (account, options.fold(builder, |builder, (key, value)| builder.with_config(key, value)))
        }
        _ => return Err(NO_LOGIN.into()),
    };
    let endpoint =
        config.endpoint.clone().unwrap_or_else(|| format!("https://{account}.blob.core.windows.net"));
    let container_url = format!("{endpoint}/{container}");
    let store = builder.with_account(account).with_endpoint(endpoint).build();
    let store = store.map_err(|error| explain(error).to_string())?;
    Ok(Azure { store, transport, account: account.clone(), container_url })
}

/// A builder's options are named as the cloud's variables are, in lower case.
pub fn role_options<'a, Key: std::str::FromStr>(
    variables: &'a [(String, Secret)],
    prefix: &'a str,
) -> impl Iterator<Item = (Key, &'a str)> {
    let of_cloud = variables.iter().filter(move |(name, _)| name.starts_with(prefix));
    of_cloud.filter_map(|(name, value)| Some((name.to_lowercase().parse().ok()?, value.0.as_str())))
}

struct Plain<T>(T);

impl<T: ObjectStore + PaginatedListStore> Store for Plain<T> {
    fn objects(&self) -> &dyn ObjectStore {
        &self.0
    }

    fn pages(&self) -> &dyn PaginatedListStore {
        &self.0
    }
}

struct Azure {
    store: MicrosoftAzure,
    transport: Transport,
    account: String,
    container_url: String,
}

#[async_trait]
impl Store for Azure {
    fn objects(&self) -> &dyn ObjectStore {
        &self.store
    }

    fn pages(&self) -> &dyn PaginatedListStore {
        &self.store
    }

    /// Azure's page begins with the name that it should follow.
    fn page_size(&self) -> usize {
        LISTED_AT_ONCE + 1
    }

    /// `object_store` deletes only in batches here, whose answer does not tell a missing container from a
    /// missing object.
    async fn delete(&self, path: &Path) -> io::Result<()> {
        let credential = self.store.credentials().get_credential().await.map_err(explain)?;
        let request = Request::delete(format!("{}/{path}", self.container_url));
        let mut request = request.body(HttpRequestBody::empty()).map_err(explain)?;
        AzureAuthorizer::new(&credential, &self.account).try_authorize(&mut request).map_err(explain)?;
        self.transport.call(request).await.map(drop).map_err(explain)
    }
}
