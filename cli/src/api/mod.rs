//! The cluster's API, as the commands use it.

mod apply;
mod progress;
mod query;
mod upload;
mod watch;

use std::path::PathBuf;
use std::sync::{Arc, PoisonError, RwLock};

use anyhow::{Context, Result, anyhow};
use serde_json::Value;
use skerry_io::{Answer, ApiClient, BrokerUrl, Credentials, Duplex, Piece};
use skerry_objects::patch::PatchType;
use skerry_objects::{Catalog, Kind, Status, printable};
use skerry_protocol::api::{Method, Request};
use tokio::sync::mpsc;

pub(crate) use self::apply::{Applied, Mode, Refusal};
pub(crate) use self::query::{Query, check_segment};
pub(crate) use self::upload::MAX_SIGNATURE_BYTES;
pub(crate) use self::watch::Change;
use crate::config::Options;
use crate::json::text;
use crate::output::note;

pub(crate) const JSON: &str = "application/json";
pub(crate) const DEFAULT_NAMESPACE: &str = "default";
/// The root of the calls that Kubernetes has no path for.
pub(crate) const SKERRY_API: &str = "/apis/skerry.dev/v1";
/// Objects in one page of a list.
const PAGE: usize = 500;

#[derive(Clone)]
pub(crate) struct Api {
    /// From `-n`, or else from the config.
    pub namespace: String,
    door: Arc<Door>,
    /// Replaced when a watch connects again.
    client: Arc<RwLock<Arc<ApiClient>>>,
}

struct Door {
    config: PathBuf,
    credentials: Credentials,
    /// What `--as` and `--as-group` add to each request.
    headers: Vec<(String, String)>,
}

impl Door {
    async fn open(&self) -> Result<Arc<ApiClient>> {
        let client = ApiClient::connect(&self.credentials).await.map_err(|error| {
            let broker = self.credentials.broker.url.parse::<BrokerUrl>();
            anyhow!(
                "cannot reach the controller through {}: {error}\nThat broker is named in {}. Is \
                 `skerry controller` or `skerry dev` running?",
                broker.map_or_else(|_| "its broker".to_owned(), |url| url.to_string()),
                self.config.display(),
            )
        })?;
        Ok(Arc::new(client))
    }
}

impl Api {
    pub(crate) async fn connect(options: &Options) -> Result<Self> {
        let (path, config) = options.load()?;
        let namespace = options.explicit_namespace().or(config.namespace.as_deref());
        let namespace = namespace.unwrap_or(DEFAULT_NAMESPACE).to_owned();
        check_segment("namespace", &namespace)?;
        let user = options.as_user.iter().map(|user| ("impersonate-user", user));
        let groups = options.as_group.iter().map(|group| ("impersonate-group", group));
        let headers = user.chain(groups).map(|(name, it)| (name.to_owned(), it.clone())).collect();
        let door = Arc::new(Door { config: path, credentials: config.credentials, headers });
        Ok(Self { namespace, client: Arc::new(RwLock::new(door.open().await?)), door })
    }

    async fn reconnect(&self) -> Result<()> {
        let client = self.door.open().await?;
        *self.client.write().unwrap_or_else(PoisonError::into_inner) = client;
        Ok(())
    }

    fn client(&self) -> Arc<ApiClient> {
        self.client.read().unwrap_or_else(PoisonError::into_inner).clone()
    }

    /// Yields the answer whatever its code.
    async fn exchange(&self, mut request: Request) -> Result<Answer> {
        request.headers.extend_from_slice(&self.door.headers);
        let answer = self.client().call(request).await?;
        for warning in &answer.warnings {
            note(format_args!("Warning: {}", printable(warning)));
        }
        Ok(answer)
    }

    /// A refusal is an error that holds a [`Status`].
    pub(crate) async fn call(&self, request: Request) -> Result<Value> {
        let answer = accepted(self.exchange(request).await?)?;
        serde_json::from_slice(&answer.body).context("the controller's answer is not JSON")
    }

    pub(crate) async fn stream(&self, request: Request) -> Result<mpsc::Receiver<Piece>> {
        let answer = accepted(self.exchange(request).await?)?;
        answer.stream.context("the controller answered without a stream")
    }

    /// A connection into a pod, by a new session if the old one has broken.
    pub(crate) async fn tunnel(&self, mut request: Request) -> Result<Duplex> {
        request.headers.extend_from_slice(&self.door.headers);
        let answer = match self.client().tunnel(request.clone()).await {
            Ok(answer) => answer,
            Err(_) => {
                self.reconnect().await?;
                self.client().tunnel(request).await?
            }
        };
        accepted(answer)?.duplex.context("the controller answered without a connection")
    }

    /// The object that the query names.
    pub(crate) async fn get(&self, query: &Query) -> Result<Value> {
        self.call(Request::new(Method::Get, query.path())).await
    }

    pub(crate) async fn find(&self, query: &Query) -> Result<Option<Value>> {
        unless_missing(self.get(query).await)
    }

    pub(crate) async fn list(&self, query: &Query) -> Result<Vec<Value>> {
        Ok(self.snapshot(query).await?.0)
    }

    /// The built-in kinds, and those that the cluster's definitions add.
    pub(crate) async fn catalog(&self) -> Result<Catalog> {
        let mut catalog = Catalog::default();
        for definition in self.list(&Query::all(Kind::CustomResourceDefinition, None)).await? {
            catalog.add(&definition);
        }
        Ok(catalog)
    }

    /// The start of a list, where a sample will do.
    pub(crate) async fn first_page(&self, query: &Query) -> Result<Vec<Value>> {
        Ok(items(query.kind, &mut self.call(query.list().with_param("limit", PAGE)).await?))
    }

    /// The objects, and the revision that a watch goes on from.
    async fn snapshot(&self, query: &Query) -> Result<(Vec<Value>, String)> {
        let first = || query.list().with_param("limit", PAGE);
        let mut page = self.call(first()).await?;
        let revision = text(&page["metadata"]["resourceVersion"]).to_owned();
        let mut objects = Vec::new();
        loop {
            objects.append(&mut items(query.kind, &mut page));
            match text(&page["metadata"]["continue"]) {
                "" => return Ok((objects, revision)),
                token => page = self.call(first().with_param("continue", token)).await?,
            }
        }
    }

    pub(crate) async fn patch(
        &self,
        query: &Query,
        how: PatchType,
        patch: &Value,
    ) -> Result<Value> {
        self.call(query.patch(how, patch)).await
    }
}

fn accepted(answer: Answer) -> Result<Answer> {
    if answer.code < 400 {
        return Ok(answer);
    }
    let unexplained = || Status::new(answer.code, "Unknown", String::from_utf8_lossy(&answer.body));
    Err(Status::from_json(&answer.body).unwrap_or_else(unexplained).into())
}

/// The code of the server's refusal, if that is what the error is.
fn code_of(error: &anyhow::Error) -> Option<u16> {
    error.downcast_ref::<Status>().map(|status| status.code)
}

pub(crate) fn unless_missing<T>(outcome: Result<T>) -> Result<Option<T>> {
    match outcome {
        Err(error) if code_of(&error) == Some(404) => Ok(None),
        outcome => outcome.map(Some),
    }
}

/// The items of a list need not repeat what they are, but printed objects must.
fn items(kind: Kind, page: &mut Value) -> Vec<Value> {
    let items = page.get_mut("items").and_then(Value::as_array_mut);
    let mut items = items.map(std::mem::take).unwrap_or_default();
    for fields in items.iter_mut().filter_map(Value::as_object_mut) {
        fields.entry("apiVersion").or_insert_with(|| kind.api_version().into());
        fields.entry("kind").or_insert_with(|| kind.name().into());
    }
    items
}
