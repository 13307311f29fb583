//! The plain door: any MQTT client publishes a manifest, and gets the result as JSON. The broker
//! vouches for the user here, so the door is shut on an outside broker unless the operator opens it.

use serde_json::{Value, json};
use skerry_io::{Incoming, Publisher};
use skerry_objects::{Status, manifest};
use skerry_protocol::UserName;
use skerry_protocol::api::{Method, Request};
use tokio::sync::mpsc;

use crate::api::{APPLY_PATH, Api, Content};
use crate::json::{Json, to_bytes};

/// Manifests that may wait. They are applied one at a time, in the order they came.
const QUEUE: usize = 64;
/// A result must fit a message, so the end of a longer list is left out.
const MAX_RESULT_BYTES: usize = 60 * 1024;

pub(super) struct Submission {
    pub user: UserName,
    pub incoming: Incoming,
    pub answer_topic: String,
    pub publisher: Publisher,
}

impl Submission {
    fn answer(self, result: &Value) {
        self.publisher.json(&self.answer_topic, to_bytes(result).into(), self.incoming.correlation);
    }
}

/// `None` while it is shut.
pub(super) struct PlainDoor(Option<mpsc::Sender<Submission>>);

impl PlainDoor {
    pub(super) fn new(api: Api, open: bool) -> Self {
        let (sender, mut submissions) = mpsc::channel::<Submission>(QUEUE);
        tokio::spawn(async move {
            while let Some(submission) = submissions.recv().await {
                let result = apply(&api, &submission.user, &submission.incoming.payload).await;
                submission.answer(&shortened(result));
            }
        });
        Self(open.then_some(sender))
    }

    pub(super) fn submit(&self, submission: Submission) {
        match &self.0 {
            None => submission.answer(&failure(None, "plain apply is shut on an outside broker; start the controller with --allow-plain-apply to open it")),
            Some(queue) => {
                if let Err(refused) = queue.try_send(submission) {
                    refused.into_inner().answer(&failure(None, "too many manifests are waiting; publish this one again"));
                }
            }
        }
    }
}

fn failure(line: Option<usize>, message: &str) -> Value {
    let mut error = json!({ "field": "", "message": message });
    error.set("line", line.into());
    json!({ "applied": false, "errors": [error] })
}

async fn apply(api: &Api, user: &UserName, payload: &[u8]) -> Value {
    let documents = match manifest::parse(payload) {
        Ok(documents) if documents.is_empty() => {
            return failure(None, "the message holds no objects");
        }
        Ok(documents) => documents,
        Err(error) => return failure(error.line, &error.message),
    };
    let items: Vec<&Value> = documents.iter().map(|document| &document.value).collect();
    let request =
        Request::new(Method::Post, APPLY_PATH).with_body("", to_bytes(&json!({ "items": items })));
    let Content::Whole(body) = api.call_as(user, request).await.content else {
        return failure(None, "the API gave no result");
    };
    let mut result: Value = serde_json::from_slice(&body).unwrap_or_default();
    if result.get("applied").is_none() {
        return failure(
            None,
            &Status::from_json(&body).map(|status| status.message).unwrap_or_default(),
        );
    }
    for error in result.get_mut("errors").and_then(Value::as_array_mut).into_iter().flatten() {
        let document = documents.get(error["document"].count() as usize);
        error.set("line", document.map(|document| document.line_of(error["field"].text())).into());
    }
    result
}

fn shortened(mut result: Value) -> Value {
    let list = if result["applied"].is_true() { "results" } else { "errors" };
    let mut bytes = 0;
    let fitting = result[list].items().iter().take_while(|item| {
        bytes += to_bytes(item).len() + 1;
        bytes <= MAX_RESULT_BYTES
    });
    let kept: Vec<Value> = fitting.cloned().collect();
    let omitted = result[list].items().len() - kept.len();
    if omitted > 0 {
        result[list] = kept.into();
        result.set("omitted", omitted.into());
    }
    result
}
