//! Downloads a model from Hugging Face, into the cache that its own clients use.
//!
//! The `hf-hub` crate cannot take this file's place. Its version 1.0 does not expand `~`, can wait
//! for ever on a silent server, and stores the body of a refused download as the file.

use crate::{
    checkpoint::{INDEX, WHOLE, is_plain_name, shard_names},
    config::Config,
};
use anyhow::{Context, Result, bail, ensure};
use indicatif::{ProgressBar, ProgressStyle};
use std::{
    fs, io,
    os::unix::fs::{PermissionsExt, symlink},
    path::{Path, PathBuf},
    sync::Arc,
    thread,
    time::Duration,
};
use ureq::{
    Agent, Body,
    http::{Response, Uri},
    tls::{RootCerts, TlsConfig},
};

/// How often a busy server is asked again, and the longest pause that it can ask for.
const RETRIES: u32 = 5;
const LONGEST_PAUSE: Duration = Duration::from_secs(300);

const MAX_REDIRECTS: usize = 10;

/// A server, and the cache of what came from it.
pub struct Hub {
    agent: Agent,
    endpoint: String,
    token: Option<String>,
    cache: PathBuf,
    offline: bool,
}

/// Whether `name` has the form `owner/model`.
pub fn is_model_name(name: &str) -> bool {
    name.split_once('/').is_some_and(|(owner, model)| is_plain_name(owner) && is_plain_name(model))
}

impl Hub {
    /// Follows the environment variables of `huggingface_hub`, whose values `variable` gives.
    pub fn new(variable: impl Fn(&str) -> Option<String>) -> Result<Self> {
        let variable = |name: &str| variable(name).filter(|value| !value.is_empty());
        // No shell has seen a path that comes from a `.env` file or a container's settings.
        let expand = |text: String| {
            let text = shellexpand::tilde_with_context(&text, || variable("HOME"));
            PathBuf::from(&*shellexpand::env_with_context_no_errors(&text, variable))
        };
        let path = |name| variable(name).map(expand);
        let home = path("HF_HOME").or_else(|| {
            Some(
                path("XDG_CACHE_HOME")
                    .or(path("HOME").map(|home| home.join(".cache")))?
                    .join("huggingface"),
            )
        });
        let in_home = |name| Some(home.as_ref()?.join(name));
        let cache = (path("HF_HUB_CACHE").or_else(|| in_home("hub")))
            .context("there is no folder to download to: set HF_HOME")?;
        let token = variable("HF_TOKEN").or_else(|| {
            fs::read_to_string(path("HF_TOKEN_PATH").or_else(|| in_home("token"))?).ok()
        });
        let seconds = match variable("HF_HUB_DOWNLOAD_TIMEOUT") {
            None => 30,
            Some(text) => text.parse::<u32>().with_context(|| {
                format!("HF_HUB_DOWNLOAD_TIMEOUT must be a whole number of seconds, not `{text}`")
            })?,
        };
        let timeout = Some(Duration::from_secs(seconds.into()));
        #[allow(deprecated, reason = "the other provider needs a far longer C build")]
        let tls = TlsConfig::builder()
            .root_certs(RootCerts::PlatformVerifier)
            .unversioned_rustls_crypto_provider(Arc::new(rustls::crypto::ring::default_provider()));
        let agent = Agent::config_builder()
            .tls_config(tls.build())
            .http_status_as_error(false)
            .timeout_connect(timeout)
            .timeout_per_read(timeout)
            .redirect_auth_headers(ureq::config::RedirectAuthHeaders::SameHost);
        let endpoint =
            variable("HF_ENDPOINT").unwrap_or_else(|| "https://huggingface.co".to_owned());
        let yes = |value: String| matches!(&*value.to_lowercase(), "1" | "on" | "yes" | "true");
        Ok(Self {
            agent: agent.build().new_agent(),
            endpoint: endpoint.trim_end_matches('/').to_owned(),
            token: token.map(|token| token.trim().to_owned()),
            cache,
            offline: variable("HF_HUB_OFFLINE").is_some_and(yes),
        })
    }

    /// The folder of the model `name`. Only what the cache lacks is asked for.
    pub fn fetch(&self, name: &str) -> Result<PathBuf> {
        let fetch = || {
            let root = self.cache.join(format!("models--{}", name.replace('/', "--")));
            let commit = self.commit(name, &root)?;
            let folder = root.join("snapshots").join(&commit);
            let get = |file: &str| -> Result<bool> {
                let url = format!("{}/{name}/resolve/{commit}/{file}", self.endpoint);
                Ok(folder.join(file).exists()
                    || self
                        .download(&url, &root, &folder, file)
                        .with_context(|| file.to_owned())?)
            };
            let need =
                |file: &str| get(file)?.then_some(()).with_context(|| format!("it has no {file}"));
            need("config.json")?;
            // An unsupported model is refused before its weights are downloaded.
            Config::read(&folder.join("config.json"))?;
            need("tokenizer.json")?;
            if folder.join(INDEX).exists() || !get(WHOLE)? {
                ensure!(get(INDEX)?, "it has neither {WHOLE} nor {INDEX}");
                shard_names(&folder.join(INDEX))?.iter().try_for_each(|shard| need(shard))?;
            }
            Ok(folder)
        };
        fetch().with_context(|| {
            format!("`{name}` is not a folder, and cannot be fetched from {}", self.endpoint)
        })
    }

    /// The commit that the cache has for the main branch, or else the server's.
    fn commit(&self, name: &str, root: &Path) -> Result<String> {
        let reference = root.join("refs/main");
        if let Some(commit) = fs::read_to_string(&reference).ok().filter(|text| is_plain_name(text))
        {
            return Ok(commit);
        }
        let url = format!("{}/{name}/resolve/main/config.json", self.endpoint);
        let response = self.describe(&url)?.context("there is no such model")?;
        let commit = header(&response, "x-repo-commit").context("the server named no commit")?;
        create_folder(&root.join("refs"))?;
        fs::write(&reference, &commit)
            .with_context(|| format!("cannot write {}", reference.display()))?;
        Ok(commit)
    }

    /// Stores a file under its hash in `blobs`, and links to it. Gives `false` if there is none.
    fn download(&self, url: &str, root: &Path, folder: &Path, file: &str) -> Result<bool> {
        let Some(about) = self.describe(url)? else { return Ok(false) };
        let hash = (header(&about, "x-linked-etag").or_else(|| header(&about, "etag")))
            .context("the server gave no ETag")?;
        let blobs = root.join("blobs");
        create_folder(&blobs)?;
        create_folder(folder)?;
        if !blobs.join(&hash).exists() {
            let Some(response) = self.request(url, true)? else { return Ok(false) };
            let body = response.into_body();
            let style =
                ProgressStyle::with_template("{msg} {wide_bar} {bytes}/{total_bytes} {eta}")?;
            let bar = body.content_length().map_or_else(ProgressBar::no_length, ProgressBar::new);
            let bar = bar.with_style(style).with_message(file.to_owned());
            // The file gets its name only when it is whole.
            let mut partial = (tempfile::Builder::new().suffix(".incomplete"))
                .permissions(fs::Permissions::from_mode(0o666))
                .tempfile_in(&blobs)?;
            io::copy(&mut bar.wrap_read(body.into_reader()), &mut partial)
                .context("the download broke off")?;
            partial.persist(blobs.join(&hash))?;
            bar.finish();
        }
        let target = Path::new("../../blobs").join(hash);
        let link = folder.join(file);
        match symlink(target, &link) {
            // Another process made it, or it outlived its blob.
            Err(_) if link.exists() => Ok(true),
            outcome => {
                outcome.map(|()| true).with_context(|| format!("cannot write {}", link.display()))
            }
        }
    }

    /// What the hub says of a file. It redirects within itself for a model that was renamed, which
    /// is followed, and to other servers for the contents, which is not.
    fn describe(&self, url: &str) -> Result<Option<Response<Body>>> {
        let mut url = url.to_owned();
        for _ in 0..=MAX_REDIRECTS {
            let Some(response) = self.request(&url, false)? else { return Ok(None) };
            match self.moved_to(&response) {
                Some(next) => url = next,
                None => return Ok(Some(response)),
            }
        }
        bail!("the server redirected more than {MAX_REDIRECTS} times")
    }

    /// The address on the hub that `response` leads to, unless it already describes the file.
    fn moved_to(&self, response: &Response<Body>) -> Option<String> {
        if !response.status().is_redirection() || header(response, "x-linked-etag").is_some() {
            return None;
        }
        let endpoint: Uri = self.endpoint.parse().ok()?;
        let origin = format!("{}://{}", endpoint.scheme()?, endpoint.authority()?);
        let location = response.headers().get("location")?.to_str().ok()?;
        let path = location.strip_prefix(&origin).unwrap_or(location);
        (path.starts_with('/') && !path.starts_with("//")).then(|| format!("{origin}{path}"))
    }

    /// Asks for a file, or only for the headers that come before any redirect. `None` is a 404.
    fn request(&self, url: &str, with_body: bool) -> Result<Option<Response<Body>>> {
        ensure!(!self.offline, "it is not in {}, and HF_HUB_OFFLINE is set", self.cache.display());
        let send = || {
            let mut request = match with_body {
                true => self.agent.get(url),
                false => self.agent.head(url).config().max_redirects(0).build(),
            };
            if let Some(token) = &self.token {
                request = request.header("authorization", format!("Bearer {token}"));
            }
            request.call()
        };
        let mut response = send()?;
        for retry in 0..RETRIES {
            let status = response.status().as_u16();
            if !matches!(status, 408 | 429 | 500 | 502..=504) {
                break;
            }
            let seconds = seconds_to_wait(&response).unwrap_or(1 << retry);
            let pause = Duration::from_secs(seconds).min(LONGEST_PAUSE);
            eprintln!("the server answered {status}: asking again in {pause:?}");
            thread::sleep(pause);
            response = send()?;
        }
        match response.status().as_u16() {
            200..=399 => Ok(Some(response)),
            404 => Ok(None),
            status @ (401 | 403) => bail!(
                "the server answered {status}: check the name, and set HF_TOKEN if the model is gated"
            ),
            status => bail!("the server answered {status}"),
        }
    }
}

/// A header whose value is fit to name a file, without the quotes of an ETag.
fn header(response: &Response<Body>, name: &str) -> Option<String> {
    let value =
        response.headers().get(name)?.to_str().ok()?.trim_start_matches("W/").trim_matches('"');
    is_plain_name(value).then(|| value.to_owned())
}

/// The pause that a busy server asks for, as `Retry-After: 7` or `RateLimit: "api";r=0;t=7`.
fn seconds_to_wait(response: &Response<Body>) -> Option<u64> {
    let text = |name| response.headers().get(name)?.to_str().ok();
    let reset = || text("ratelimit")?.split(';').find_map(|part| part.trim().strip_prefix("t="));
    text("retry-after").or_else(reset)?.parse().ok()
}

fn create_folder(path: &Path) -> Result<()> {
    fs::create_dir_all(path).with_context(|| format!("cannot create {}", path.display()))
}
