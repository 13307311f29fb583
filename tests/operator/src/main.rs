//! An operator that keeps a Deployment for each `App`. Nothing in it is special to Skerry.
//!
//! Run it with `KUBECONFIG=admin.conf cargo run -p skerry-example-operator`, then apply:
//!
//! ```yaml
//! apiVersion: example.skerry.dev/v1
//! kind: App
//! metadata: {name: shop}
//! spec: {image: "hello:v1", replicas: 2}
//! ```

use std::sync::Arc;
use std::time::Duration;

use futures::StreamExt;
use k8s_openapi::api::apps::v1::Deployment;
use k8s_openapi::apiextensions_apiserver::pkg::apis::apiextensions::v1::CustomResourceDefinition;
use kube::api::{Patch, PatchParams};
use kube::runtime::controller::Action;
use kube::runtime::wait::{await_condition, conditions};
use kube::runtime::{Controller, watcher};
use kube::{Api, Client, CustomResource, CustomResourceExt, Resource, ResourceExt};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

const MANAGER: &str = "example-operator";
const RETRY_AFTER: Duration = Duration::from_secs(5);

/// A program, and how many copies of it to run.
#[derive(Clone, Debug, CustomResource, Deserialize, JsonSchema, Serialize)]
#[kube(group = "example.skerry.dev", version = "v1", kind = "App", namespaced, shortname = "ap")]
#[kube(status = "AppStatus")]
#[kube(printcolumn = r#"{"name": "Image", "type": "string", "jsonPath": ".spec.image"}"#)]
#[kube(
    printcolumn = r#"{"name": "Ready", "type": "integer", "jsonPath": ".status.readyReplicas"}"#
)]
#[kube(
    printcolumn = r#"{"name": "Age", "type": "date", "jsonPath": ".metadata.creationTimestamp"}"#
)]
struct AppSpec {
    image: String,
    #[serde(default)]
    args: Vec<String>,
    #[serde(default = "one")]
    #[schemars(range(min = 0, max = 100))]
    replicas: i32,
}

fn one() -> i32 {
    1
}

#[derive(Clone, Debug, Deserialize, JsonSchema, Serialize)]
#[serde(rename_all = "camelCase")]
struct AppStatus {
    observed_generation: Option<i64>,
    ready_replicas: Option<i32>,
}

#[tokio::main(flavor = "current_thread")]
async fn main() -> anyhow::Result<()> {
    let client = Client::try_default().await?;
    let definitions = Api::<CustomResourceDefinition>::all(client.clone());
    definitions.patch(App::crd_name(), &as_owner(), &Patch::Apply(App::crd())).await?;
    await_condition(definitions, App::crd_name(), conditions::is_crd_established()).await?;

    println!("watching apps");
    Controller::new(Api::<App>::all(client.clone()), watcher::Config::default())
        .owns(Api::<Deployment>::all(client.clone()), watcher::Config::default().streaming_lists())
        .run(reconcile, |_, _, _| Action::requeue(RETRY_AFTER), Arc::new(client))
        .for_each(async |outcome| {
            if let Err(error) = outcome {
                eprintln!("{:#}", anyhow::Error::from(error));
            }
        })
        .await;
    Ok(())
}

async fn reconcile(app: Arc<App>, client: Arc<Client>) -> Result<Action, kube::Error> {
    if app.metadata.deletion_timestamp.is_some() {
        return Ok(Action::await_change());
    }
    let (name, namespace) = (app.name_any(), app.namespace().unwrap_or_default());
    let deployments = Api::<Deployment>::namespaced((*client).clone(), &namespace);
    let deployment =
        deployments.patch(&name, &as_owner(), &Patch::Apply(deployment_for(&app))).await?;

    let status = AppStatus {
        observed_generation: app.metadata.generation,
        ready_replicas: deployment.status.and_then(|status| status.ready_replicas).or(Some(0)),
    };
    let report = json!({
        "apiVersion": App::api_version(&()),
        "kind": App::kind(&()),
        "status": status,
    });
    let apps = Api::<App>::namespaced((*client).clone(), &namespace);
    apps.patch_status(&name, &as_owner(), &Patch::Apply(report)).await?;
    Ok(Action::await_change())
}

fn as_owner() -> PatchParams {
    PatchParams::apply(MANAGER).force()
}

/// The owner reference has the garbage collector delete it together with the app.
fn deployment_for(app: &App) -> Value {
    let labels = json!({ "app": app.name_any() });
    let container = json!({ "name": "main", "image": app.spec.image, "args": app.spec.args });
    json!({
        "apiVersion": "apps/v1",
        "kind": "Deployment",
        "metadata": { "name": app.name_any(), "ownerReferences": [app.controller_owner_ref(&())] },
        "spec": {
            "replicas": app.spec.replicas,
            "selector": { "matchLabels": labels },
            "template": { "metadata": { "labels": labels }, "spec": { "containers": [container] } },
        },
    })
}
