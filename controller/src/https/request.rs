//! An HTTP request as the API takes it.

use http::header::CONTENT_TYPE;
use http::request::Parts;
use http_body_util::{BodyExt, LengthLimitError, Limited};
use hyper::body::Incoming;
use percent_encoding::percent_decode_str;
use skerry_objects::{Status, manifest};
use skerry_protocol::api::{Method, Request};

use super::protobuf;
use crate::json::to_bytes;

/// All but the body.
pub(super) fn of(head: &Parts) -> Result<Request, Status> {
    let method = match head.method.as_str() {
        "GET" | "HEAD" | "OPTIONS" => Method::Get,
        "POST" => Method::Post,
        "PUT" => Method::Put,
        "PATCH" => Method::Patch,
        "DELETE" => Method::Delete,
        _ => return Err(method_not_allowed(&head.method)),
    };
    let pairs = head.uri.query().unwrap_or_default().split('&').filter(|pair| !pair.is_empty());
    let query = pairs.map(|pair| {
        let pair = pair.replace('+', " ");
        let (name, value) = pair.split_once('=').unwrap_or((&pair, ""));
        Ok((decoded(name)?, decoded(value)?))
    });
    let headers = head.headers.iter().filter(|(name, _)| is_for_api(name.as_str()));
    let headers = headers.map(|(name, value)| {
        let value = str::from_utf8(value.as_bytes())
            .map_err(|_| Status::bad_request(format!("the header {name} is not UTF-8")))?;
        Ok((name.to_string(), value.to_owned()))
    });
    let content_type = head.headers.get(CONTENT_TYPE).and_then(|value| value.to_str().ok());
    let content_type = content_type.and_then(|value| value.split(';').next()).unwrap_or_default();
    Ok(Request {
        query: query.collect::<Result<_, Status>>()?,
        headers: headers.collect::<Result<_, Status>>()?,
        content_type: content_type.trim().to_ascii_lowercase(),
        ..Request::new(method, decoded(head.uri.path())?)
    })
}

pub(super) fn method_not_allowed(method: &http::Method) -> Status {
    Status::new(405, "MethodNotAllowed", format!("the server does not allow {method} here"))
}

fn is_for_api(header: &str) -> bool {
    header == "user-agent" || header.starts_with("impersonate-")
}

fn decoded(text: &str) -> Result<String, Status> {
    let decoded = percent_decode_str(text).decode_utf8();
    decoded.map(Into::into).map_err(|_| Status::bad_request("the URL is not UTF-8"))
}

/// Objects come as JSON, whatever they were sent as. Returns warnings.
pub(super) async fn read_body(
    request: &mut Request,
    body: Incoming,
) -> Result<Vec<String>, Status> {
    if request.method == Method::Get {
        return Ok(Vec::new());
    }
    let read = Limited::new(body, manifest::MAX_BYTES).collect().await.map_err(|error| {
        if error.is::<LengthLimitError>() {
            let message = format!("the body is larger than {} bytes", manifest::MAX_BYTES);
            Status::new(413, "RequestEntityTooLarge", message)
        } else {
            Status::bad_request(format!("cannot read the body: {error}"))
        }
    });
    request.body = read?.to_bytes();
    if request.method == Method::Patch || request.body.is_empty() {
        return Ok(Vec::new());
    }
    let (object, warnings) = match request.content_type.as_str() {
        "application/yaml" => {
            let object = manifest::parse_value(&request.body)
                .map_err(|error| Status::bad_request(format!("the body is not valid: {error}")))?;
            (object, Vec::new())
        }
        protobuf::CONTENT_TYPE => protobuf::decode(&request.body)?,
        _ => return Ok(Vec::new()),
    };
    (request.content_type, request.body) = (super::response::JSON.to_owned(), to_bytes(&object));
    Ok(warnings)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_api_gets_plain_text_and_no_credentials() {
        let http = http::Request::patch("/api/v1/a%3Ab?labelSelector=a+in+%28b%2Bc%29&watch")
            .header("Authorization", "Bearer secret")
            .header("Impersonate-Group", "a")
            .header("Impersonate-Group", "b")
            .header("Content-Type", "Application/JSON; charset=utf-8");
        let expected = Request::new(Method::Patch, "/api/v1/a:b")
            .with_param("labelSelector", "a in (b+c)")
            .with_param("watch", "")
            .with_header("impersonate-group", "a")
            .with_header("impersonate-group", "b")
            .with_body("application/json", "");
        assert_eq!(of(&http.body(()).unwrap().into_parts().0), Ok(expected));

        let http = http::Request::get("/api/%ff").body(()).unwrap();
        assert_eq!(of(&http.into_parts().0).unwrap_err().code, 400);
    }
}
