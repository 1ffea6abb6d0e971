//! Where a bucket is, and how to log in to it. No error here shows a value, which may hold a secret.

use std::path::PathBuf;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use hyper::Uri;

use super::catalog::BUCKET;
use super::kind::Kind;
use super::providers::Providers;
use super::values::Values;
use super::{Secret, Settings, Surroundings, properties};

const URL: &str = "remote.storage.url";
const ENDPOINT: &str = "remote.storage.endpoint";
const REGION: &str = "remote.storage.region";
const KEY_ID: &str = "remote.storage.access.key.id";
const SECRET_KEY: &str = "remote.storage.secret.access.key";
const TOKEN: &str = "remote.storage.session.token";
const SERVICE_KEY: &str = "remote.storage.service.account.key";
const ROLE: &str = "remote.storage.use.instance.role";
const TRUSTSTORE: &str = "remote.storage.truststore.location";

const URL_FORMS: &str = "s3://BUCKET/PREFIX, gs://BUCKET/PREFIX, az://CONTAINER/PREFIX or file:///FOLDER";

/// The variables through which a cloud tells a pod or container of its role.
pub(crate) const ROLE_VARIABLES: [&str; 9] = [
    "AWS_ROLE_ARN",
    "AWS_WEB_IDENTITY_TOKEN_FILE",
    "AWS_CONTAINER_CREDENTIALS_RELATIVE_URI",
    "AWS_CONTAINER_CREDENTIALS_FULL_URI",
    "AWS_CONTAINER_AUTHORIZATION_TOKEN_FILE",
    "AZURE_CLIENT_ID",
    "AZURE_TENANT_ID",
    "AZURE_FEDERATED_TOKEN_FILE",
    "AZURE_AUTHORITY_HOST",
];

#[derive(Clone, Debug, PartialEq)]
pub struct BucketConfig {
    /// Holds no secret, and has no slash at its end.
    pub url: String,
    pub(crate) place: BucketPlace,
    pub(crate) endpoint: Option<String>,
    pub(crate) region: Option<String>,
    /// `None` only for a folder.
    pub(crate) login: Option<BucketLogin>,
    pub(crate) truststore: Option<PathBuf>,
}

#[derive(Clone, Debug, PartialEq)]
pub(crate) enum BucketPlace {
    Folder(PathBuf),
    Cloud { cloud: Cloud, bucket: String, prefix: String },
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Cloud {
    S3,
    Google,
    Azure,
}

#[derive(Clone, Debug, PartialEq)]
pub(crate) enum BucketLogin {
    Keys { id: Secret, secret: Secret, token: Option<Secret> },
    ServiceAccount(Secret),
    Role { azure_account: Option<Secret>, variables: Vec<(String, Secret)> },
}

impl BucketConfig {
    /// For a mirror, whose properties come from a client. The broker's own login is lent only together with
    /// its own endpoint, so that it never goes to an address that a client chose.
    pub fn for_mirror(properties: &Settings, own: Option<&Self>) -> Result<Self, String> {
        let mut given = Settings::new();
        for (name, value) in properties.iter().filter(|(name, _)| name.starts_with("remote.storage.")) {
            if !add_checked(&mut given, name, value)? {
                return Err(format!("{} is not a setting of a bucket; remove it", name.escape_debug()));
            }
        }
        if let Some(name) = [ROLE, TRUSTSTORE].into_iter().find(|it| given.contains_key(*it)) {
            return Err(format!(
                "a mirror cannot use {name}, which belongs to the broker's machine; give the bucket's keys \
                 without it, or only {URL} to use the broker's own settings"
            ));
        }
        let values = Values(&given);
        let (url, place) = locate(values)?;
        if let Some(own) = own.filter(|own| given.len() == 1 && own.place.cloud() == place.cloud()) {
            return Ok(Self { url, place, ..own.clone() });
        }
        if let Some(cloud) = place.cloud().filter(|it| !it.keys().iter().any(|key| values.is_set(key))) {
            return Err(format!(
                "the mirror has no keys for its bucket; set {}. A broker lends its own only to a mirror that \
                 sets nothing but {URL}, with the same scheme as the broker's",
                cloud.keys().join(" and ")
            ));
        }
        let mut config = Self::read(values, &Surroundings::default())?;
        config.truststore =
            own.filter(|own| own.endpoint == config.endpoint).and_then(|it| it.truststore.clone());
        Ok(config)
    }

    pub(super) fn read(values: Values, surroundings: &Surroundings) -> Result<Self, String> {
        let (url, place) = locate(values)?;
        let (scheme, _) = url.split_once(':').expect("it has been parsed");
        let applies = |name: &str| match place.cloud() {
            None => false,
            Some(Cloud::S3) => name != SERVICE_KEY,
            Some(Cloud::Google) => ![KEY_ID, SECRET_KEY, TOKEN].contains(&name),
            Some(Cloud::Azure) => ![TOKEN, SERVICE_KEY].contains(&name),
        };
        let mut names = [ENDPOINT, KEY_ID, SECRET_KEY, TOKEN, SERVICE_KEY].into_iter();
        if let Some(name) = names.find(|name| values.is_set(name) && !applies(name)) {
            return Err(format!("{name} has no meaning for {scheme}://; remove it, or change {URL}"));
        }
        let region: Option<String> = values.explicit(REGION);
        // The region becomes part of a host name.
        if region.as_ref().is_some_and(|it| !consists_of(it, "-_")) {
            return Err(format!("{REGION} is not a region's name; use one such as eu-west-1"));
        }
        Ok(Self {
            endpoint: values.is_set(ENDPOINT).then(|| endpoint(values.text(ENDPOINT))).transpose()?,
            region,
            login: place.cloud().map(|cloud| login(cloud, values, surroundings)).transpose()?,
            truststore: values.explicit(TRUSTSTORE),
            url,
            place,
        })
    }
}

impl BucketPlace {
    fn cloud(&self) -> Option<Cloud> {
        match self {
            Self::Folder(_) => None,
            Self::Cloud { cloud, .. } => Some(*cloud),
        }
    }
}

impl Cloud {
    fn keys(self) -> &'static [&'static str] {
        match self {
            Self::S3 | Self::Azure => &[KEY_ID, SECRET_KEY],
            Self::Google => &[SERVICE_KEY],
        }
    }
}

/// The settings of a bucket in a properties file, which may hold any others too.
pub fn bucket_properties(bytes: &[u8], surroundings: &Surroundings) -> Result<Settings, String> {
    let given = Settings::from_iter(properties::parse(bytes).map_err(|error| error.to_string())?);
    let mut providers = Providers::new(&given, surroundings)?;
    let mut settings = Settings::new();
    for (setting, written) in BUCKET.iter().filter_map(|it| Some((it, given.get(it.name)?))) {
        let value = providers.fill(setting.name, written, setting.kind == Kind::Password)?;
        add_checked(&mut settings, setting.name, &value)?;
    }
    refuse_secrets_in_addresses(Values(&settings))?;
    Ok(settings)
}

/// Leaves out a value that changes nothing. Returns whether the name is of a bucket's setting.
fn add_checked(settings: &mut Settings, name: &str, value: &str) -> Result<bool, String> {
    let Some(setting) = BUCKET.iter().find(|it| it.name == name) else { return Ok(false) };
    let value = setting.kind.canonical(value.trim());
    let value = value.ok_or_else(|| format!("{name} has a wrong value; use {}", setting.kind))?;
    if value != setting.default.unwrap_or_default() {
        settings.insert(name.into(), value);
    }
    Ok(true)
}

pub(super) fn refuse_secrets_in_addresses(values: Values) -> Result<(), String> {
    let may_hold_one = |address: &str| !address.starts_with("file:///") && address.contains(['@', '?']);
    match [URL, ENDPOINT].into_iter().find(|name| may_hold_one(values.text(name))) {
        Some(name) => Err(format!(
            "{name} has a user, a password or a query in it, which logs would show; remove that part, and \
             put the keys in {KEY_ID} and {SECRET_KEY}"
        )),
        None => Ok(()),
    }
}

fn locate(values: Values) -> Result<(String, BucketPlace), String> {
    refuse_secrets_in_addresses(values)?;
    if !values.is_set(URL) {
        return Err(format!("{URL} is not set, so there is no bucket; set it to {URL_FORMS}"));
    }
    let url = values.text(URL).trim_end_matches('/');
    let (cloud, rest) = match url.split_once("://") {
        Some(("file", path)) if path.starts_with('/') => {
            return Ok((url.into(), BucketPlace::Folder(path.into())));
        }
        Some(("file", _)) => {
            return Err(format!("{URL} has a relative path; write file:///FOLDER, with three slashes"));
        }
        Some(("s3", rest)) => (Cloud::S3, rest),
        Some(("gs", rest)) => (Cloud::Google, rest),
        Some(("az", rest)) => (Cloud::Azure, rest),
        _ => {
            return Err(format!(
                "{URL} names no bucket; use {URL_FORMS}, and put a server's address in {ENDPOINT}"
            ));
        }
    };
    if !rest.split('/').all(|part| consists_of(part, "-_.=") && part != "." && part != "..") {
        return Err(format!(
            "{URL} has a bucket or prefix that is not a plain name; use letters, digits and -_.= between \
             single slashes, and put a server's address in {ENDPOINT}"
        ));
    }
    let (bucket, prefix) = rest.split_once('/').unwrap_or((rest, ""));
    Ok((url.into(), BucketPlace::Cloud { cloud, bucket: bucket.into(), prefix: prefix.into() }))
}

fn endpoint(text: &str) -> Result<String, String> {
    let is_address = |uri: Uri| {
        let (Some("http" | "https"), Some(authority)) = (uri.scheme_str(), uri.authority()) else {
            return false;
        };
        !authority.host().is_empty() && (authority.port().is_some() || authority.as_str() == authority.host())
    };
    if consists_of(text, "-_.:/[]") && text.parse().is_ok_and(is_address) {
        Ok(text.trim_end_matches('/').into())
    } else {
        Err(format!("{ENDPOINT} is not a server's address; write https://HOST or http://HOST:PORT"))
    }
}

fn login(cloud: Cloud, values: Values, surroundings: &Surroundings) -> Result<BucketLogin, String> {
    let secret = |name| values.explicit(name).map(Secret);
    // These become parts of headers, and Azure's account part of a host name.
    let is_plain = |name: &str| match (cloud, name) {
        (Cloud::Azure, KEY_ID) => values.text(name).bytes().all(|it| it.is_ascii_alphanumeric()),
        _ => values.text(name).bytes().all(|it| it.is_ascii_graphic()),
    };
    if let Some(name) = [KEY_ID, TOKEN].into_iter().find(|name| !is_plain(name)) {
        return Err(format!("{name} has a character that it cannot have; copy it again"));
    }
    if values.get(ROLE) {
        let is_account = |name: &str| (cloud, name) == (Cloud::Azure, KEY_ID);
        let mut keys = [KEY_ID, SECRET_KEY, TOKEN, SERVICE_KEY].into_iter();
        if let Some(name) = keys.find(|name| values.is_set(name) && !is_account(name)) {
            return Err(format!("{name} is set beside {ROLE}=true; remove one"));
        }
        if cloud == Cloud::Azure && !values.is_set(KEY_ID) {
            return Err(format!(
                "az:// needs the storage account's name, also with a role; set {KEY_ID} to it"
            ));
        }
        let variable = |name: &&str| Some(((*name).into(), Secret(surroundings.variable(name)?.into())));
        let variables = ROLE_VARIABLES.iter().filter_map(variable).collect();
        return Ok(BucketLogin::Role { azure_account: secret(KEY_ID), variables });
    }
    match (secret(KEY_ID), secret(SECRET_KEY), secret(SERVICE_KEY)) {
        (_, Some(key), _) if cloud == Cloud::Azure && BASE64_STANDARD.decode(&key.0).is_err() => {
            Err(format!("{SECRET_KEY} is not in base64; copy the storage account's key again"))
        }
        (Some(id), Some(key), _) => Ok(BucketLogin::Keys { id, secret: key, token: secret(TOKEN) }),
        (Some(_), None, _) | (None, Some(_), _) => {
            Err(format!("{KEY_ID} and {SECRET_KEY} go together; set both"))
        }
        (_, _, Some(key)) => match serde_json::from_str::<serde_json::Value>(&key.0) {
            Ok(json) if json["private_key"].is_string() => Ok(BucketLogin::ServiceAccount(key)),
            _ => Err(format!(
                "{SERVICE_KEY} is not the JSON text of a key; take it from its file with \
                 ${{directory:FOLDER:FILE}}, or double each backslash"
            )),
        },
        (None, None, None) => Err(format!(
            "{URL} names a bucket, but there are no credentials for it; set {}, or set {ROLE}=true to use the \
             role of this machine or pod",
            cloud.keys().join(" and ")
        )),
    }
}

/// Whether the text has letters, digits or these signs, and nothing else.
fn consists_of(text: &str, signs: &str) -> bool {
    !text.is_empty() && text.chars().all(|it| it.is_ascii_alphanumeric() || signs.contains(it))
}
