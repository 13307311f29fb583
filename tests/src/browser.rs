//! Headless Chromium, through ChromeDriver. Start it in a network namespace, since it would call home.

use std::net::{Ipv4Addr, SocketAddr};
use std::path::Path;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use serde_json::{Value, json};

use crate::{Process, Scratch, ensure, eventually, http, program};

const PORT: u16 = 9515;
const FLAGS: &str = "--headless --no-sandbox --disable-gpu --disable-quic --no-first-run --disable-sync \
    --disable-background-networking --disable-component-update --disable-dev-shm-usage --remote-debugging-pipe";
/// With a directory in this variable, [`Browser::picture`] writes there.
const PICTURES: &str = "SKERRY_TEST_PICTURES";

pub struct Browser {
    /// The path of its session.
    session: String,
    _driver: Process,
}

fn ask(method: &str, path: &str, body: &Value) -> Result<Value, String> {
    let body = if body.is_null() { String::new() } else { body.to_string() };
    let answer = http::request(SocketAddr::from((Ipv4Addr::LOCALHOST, PORT)), method, path, &body)?;
    let value =
        serde_json::from_str::<Value>(&answer.body).map_err(|it| it.to_string())?["value"].take();
    ensure(answer.status == 200, &value["message"]).map(|()| value)
}

impl Browser {
    /// `None` means that the test is to be skipped.
    pub fn start(scratch: &Scratch) -> Option<Self> {
        let (chromium, driver) = (program("chromium")?, program("chromedriver")?);
        let driver = scratch.spawn_with("chromedriver", driver, &format!("--port={PORT}"));
        eventually("ChromeDriver answers", || ask("GET", "/status", &Value::Null));
        let profile = format!("--user-data-dir={}", scratch.path("profile").display());
        let arguments = Vec::from_iter(FLAGS.split_whitespace().chain([&*profile]));
        let wishes = json!({
            "acceptInsecureCerts": true,
            "goog:loggingPrefs": { "browser": "ALL" },
            "goog:chromeOptions": { "binary": chromium.get_program().to_str(), "args": arguments },
        });
        let opened =
            ask("POST", "/session", &json!({ "capabilities": { "alwaysMatch": wishes } })).unwrap();
        let session = format!("/session/{}", opened["sessionId"].as_str().unwrap());
        let browser = Self { session, _driver: driver };
        browser.resize(1280, 800);
        Some(browser)
    }

    fn post(&self, command: &str, body: Value) -> Result<Value, String> {
        ask("POST", &format!("{}/{command}", self.session), &body)
    }

    pub fn open(&self, url: &str) {
        self.post("url", json!({ "url": url })).unwrap();
    }

    /// Goes to a view of the page that is open.
    pub fn go(&self, view: &str) {
        self.evaluate(&format!("location.hash = '#/{view}'"));
    }

    pub fn resize(&self, width: u32, height: u32) {
        let params = json!({ "width": width, "height": height, "deviceScaleFactor": 1, "mobile": width < 600 });
        self.post(
            "goog/cdp/execute",
            json!({ "cmd": "Emulation.setDeviceMetricsOverride", "params": params }),
        )
        .unwrap();
    }

    /// The value of a JavaScript expression.
    pub fn evaluate(&self, expression: &str) -> Value {
        self.post("execute/sync", json!({ "script": format!("return {expression}"), "args": [] }))
            .unwrap()
    }

    /// Waits until an element that matches the CSS selector shows the text.
    #[track_caller]
    pub fn see(&self, selector: &str, text: &str) {
        let all = format!(
            "[...document.querySelectorAll({})].filter((it) => it.checkVisibility())",
            json!(selector)
        );
        eventually(&format!("{selector} shows {text:?}"), || {
            let is_shown = self
                .evaluate(&format!("{all}.some((it) => it.innerText.includes({}))", json!(text)));
            if is_shown == true {
                Ok(())
            } else {
                Err(self.evaluate("document.body.innerText.slice(0, 3000)").to_string())
            }
        });
    }

    #[track_caller]
    fn on_element(&self, xpath: &str, command: &str, body: &Value) {
        eventually(&format!("{xpath} takes {command}"), || {
            let found = self.post("element", json!({ "using": "xpath", "value": xpath }))?;
            let id = found.as_object().and_then(|it| it.values().next()?.as_str()).unwrap();
            self.post(&format!("element/{id}/{command}"), body.clone())
        });
    }

    /// The link or button whose text begins so.
    #[track_caller]
    pub fn click(&self, text: &str) {
        self.on_element(
            &format!("//*[self::a or self::button][starts-with(., '{text}')]"),
            "click",
            &json!({}),
        );
    }

    /// Types over what is in the page's first input of that type.
    #[track_caller]
    pub fn fill(&self, kind: &str, text: &str) {
        let over = format!("\u{e009}a\u{e000}\u{e003}{text}");
        self.on_element(&format!("//input[@type='{kind}']"), "value", &json!({ "text": over }));
    }

    /// Each character is a key, as WebDriver numbers them.
    pub fn press(&self, keys: &str) {
        let strokes = keys
            .chars()
            .flat_map(|key| ["keyDown", "keyUp"].map(|it| json!({ "type": it, "value": key })));
        let keyboard = json!({ "type": "key", "id": "keys", "actions": Vec::from_iter(strokes) });
        self.post("actions", json!({ "actions": [keyboard] })).unwrap();
    }

    /// Says yes to the page's question.
    #[track_caller]
    pub fn confirm(&self) {
        eventually("the page asks", || self.post("alert/accept", json!({})));
    }

    /// What scripts have thrown or warned of, and what the page's policy has blocked.
    pub fn complaints(&self) -> Vec<Value> {
        let lines = self.post("se/log", json!({ "type": "browser" })).unwrap();
        lines
            .as_array()
            .unwrap()
            .iter()
            .filter(|line| line["source"] != "network" && line["level"] != "INFO")
            .cloned()
            .collect()
    }

    /// For a person to look at, if any were asked for.
    pub fn picture(&self, name: &str) {
        let Some(directory) = std::env::var_os(PICTURES) else { return };
        let png = ask("GET", &format!("{}/screenshot", self.session), &Value::Null).unwrap();
        let file = Path::new(&directory).join(name).with_extension("png");
        std::fs::write(file, STANDARD.decode(png.as_str().unwrap()).unwrap()).unwrap();
    }
}

impl Drop for Browser {
    fn drop(&mut self) {
        let _ = ask("DELETE", &self.session, &Value::Null);
    }
}
