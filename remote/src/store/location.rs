//! Where a bucket is.

use std::{fmt, path::PathBuf, str::FromStr};

use object_store::path::Path;
use url::Url;

/// It holds no secret, so it may be logged.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct StoreUrl {
    url: Url,
    pub(super) place: Place,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) enum Place {
    Directory(PathBuf),
    Cloud { cloud: Cloud, bucket: String, prefix: Path },
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Cloud {
    Amazon,
    Google,
    Azure,
}

impl StoreUrl {
    pub fn directory(&self) -> Option<&std::path::Path> {
        match &self.place {
            Place::Directory(path) => Some(path),
            Place::Cloud { .. } => None,
        }
    }
}

impl FromStr for StoreUrl {
    /// It does not quote the text, which may hold a secret.
    type Err = &'static str;

    fn from_str(text: &str) -> Result<StoreUrl, &'static str> {
        const FORMS: &str = "write s3://BUCKET/PREFIX, gs://BUCKET/PREFIX, az://CONTAINER/PREFIX \
                             or file:///DIRECTORY";
        let url = Url::parse(text).map_err(|_| FORMS)?;
        let cloud = match url.scheme() {
            "s3" => Some(Cloud::Amazon),
            "gs" => Some(Cloud::Google),
            "az" => Some(Cloud::Azure),
            "file" => None,
            _ => return Err(FORMS),
        };
        let has_user = !url.username().is_empty() || url.password().is_some();
        if has_user || url.port().is_some() || url.query().is_some() || url.fragment().is_some() {
            return Err(
                "name only a bucket and a prefix; credentials and endpoints come from the \
                 environment, such as AWS_ACCESS_KEY_ID and AWS_ENDPOINT_URL",
            );
        }
        let Some(cloud) = cloud else {
            let path = url.to_file_path().map_err(|()| FORMS)?;
            return Ok(StoreUrl { url, place: Place::Directory(path) });
        };
        let bucket = url.host_str().filter(|it| !it.is_empty()).ok_or(FORMS)?.to_owned();
        let prefix = Path::from_url_path(url.path())
            .map_err(|_| "its prefix has an empty part or a control character")?;
        Ok(StoreUrl { url, place: Place::Cloud { cloud, bucket, prefix } })
    }
}

impl fmt::Display for StoreUrl {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.url.fmt(f)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_url_names_a_bucket_and_nothing_else() {
        let place = |text: &str| text.parse::<StoreUrl>().map(|it| it.place);
        let cloud = |cloud, prefix: &str| {
            Ok(Place::Cloud { cloud, bucket: "b".to_owned(), prefix: prefix.into() })
        };
        assert_eq!(place("S3://b/one/two/"), cloud(Cloud::Amazon, "one/two"));
        assert_eq!(place("gs://b"), cloud(Cloud::Google, ""));
        assert_eq!(place("az://b/a b"), cloud(Cloud::Azure, "a b"));
        assert_eq!(place("file:///mnt/a%20b"), Ok(Place::Directory("/mnt/a b".into())));
        for text in ["s3://id:secret@b", "s3://b?sig=secret", "s3://host:9000/b"] {
            assert!(place(text).unwrap_err().contains("environment"), "{text}");
        }
        for text in ["", "/mnt/b", "s3:///p", "http://host:9000/b", "file://relative/dir"] {
            assert!(place(text).unwrap_err().contains("s3://BUCKET"), "{text}");
        }
    }
}
