use std::process::Command;

use serde_json::{Value, json};

use super::{Process, eventually, request};

/// Chromium, driven by WebDriver.
pub struct Browser {
    address: String,
    session: String,
    _driver: Process,
}

/// It picks a port that is free for IPv6, and ends if that is taken for IPv4.
async fn start_driver() -> (Process, String) {
    for _ in 0..5 {
        let driver = Process::spawn(Command::new("chromedriver").arg("--port=0"), None);
        let port = || {
            let said = driver.stdout();
            Some(said.split_once("successfully on port ")?.1.split_once('.')?.0.to_owned())
        };
        let has_failed = || driver.stdout().contains("port not available");
        eventually("chromedriver listens", || port().is_some() || has_failed()).await;
        if let Some(port) = port() {
            return (driver, format!("127.0.0.1:{port}"));
        }
    }
    panic!("chromedriver finds no port");
}

impl Browser {
    pub async fn open(url: &str) -> Self {
        let (driver, address) = start_driver().await;
        // Its sandbox does not start as root. No name resolves, so nothing leaves the machine.
        let args = [
            "--headless=new",
            "--no-sandbox",
            "--disable-dev-shm-usage",
            "--window-size=1280,1000",
            "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
        ];
        let wishes = json!({ "capabilities": { "alwaysMatch": {
            "goog:chromeOptions": { "args": args },
            "goog:loggingPrefs": { "browser": "SEVERE" },
        } } });
        let made = request(&address, "POST /session", &[], &wishes.to_string());
        let answer: Value = serde_json::from_str(&made.body).unwrap();
        let session = answer["value"]["sessionId"].as_str().expect(&made.body).to_owned();
        let browser = Self { address, session, _driver: driver };
        browser.visit(url);
        browser
    }

    fn command(&self, path: &str, body: Value) -> Result<Value, String> {
        let line = format!("POST /session/{}/{path}", self.session);
        let reply = request(&self.address, &line, &[], &body.to_string());
        let mut answer: Value = serde_json::from_str(&reply.body).unwrap();
        if reply.status == 200 { Ok(answer["value"].take()) } else { Err(reply.body) }
    }

    pub fn visit(&self, url: &str) {
        self.command("url", json!({ "url": url })).unwrap();
    }

    pub fn evaluate(&self, expression: &str) -> Value {
        self.command(
            "execute/sync",
            json!({ "script": format!("return {expression}"), "args": [] }),
        )
        .unwrap()
    }

    async fn act_on(&self, selector: &str, act: &str, body: Value) {
        let attempt = || {
            let found =
                self.command("element", json!({ "using": "css selector", "value": selector }))?;
            let id = found.as_object().unwrap().values().next().unwrap().as_str().unwrap();
            self.command(&format!("element/{id}/{act}"), body.clone())
        };
        eventually(&format!("{selector} takes a {act}"), || attempt().is_ok()).await;
    }

    pub async fn click(&self, selector: &str) {
        self.act_on(selector, "click", json!({})).await;
    }

    /// Clicks the button that a screen reader would call this.
    pub async fn press(&self, label: &str) {
        self.click(&format!("button[aria-label=\"{label}\"]:not([aria-disabled])")).await;
    }

    pub async fn type_into(&self, selector: &str, text: &str) {
        self.act_on(selector, "value", json!({ "text": text })).await;
    }

    /// Presses a key, wherever the focus is.
    pub fn key(&self, key: char) {
        let actions = ["keyDown", "keyUp"].map(|kind| json!({ "type": kind, "value": key }));
        self.command(
            "actions",
            json!({ "actions": [{ "type": "key", "id": "keys", "actions": actions }] }),
        )
        .unwrap();
    }

    pub async fn shows(&self, words: &str) {
        let text = || self.evaluate("document.body.innerText");
        eventually(&format!("the page says {words}"), || text().as_str().unwrap().contains(words))
            .await;
    }

    /// Errors of scripts, of requests and of the content security policy.
    pub fn errors(&self) -> Value {
        self.command("se/log", json!({ "type": "browser" })).unwrap()
    }
}

impl Drop for Browser {
    fn drop(&mut self) {
        request(&self.address, &format!("DELETE /session/{}", self.session), &[], "");
    }
}
