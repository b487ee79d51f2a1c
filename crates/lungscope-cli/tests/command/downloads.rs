//! Downloads, from a hub on the loopback address.

use std::io::{BufRead, BufReader, Write};
use std::net::TcpListener;
use std::process::Command;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, Mutex};

use sha2::{Digest, Sha256};

use crate::encoders::{CONFIG, one_slide, weights};
use crate::lab::{Lab, finish};

/// Answers each request, in lower case, with a status and headers, and a body. Gives its address and the requests.
fn serve(answer: impl Fn(&str) -> (String, Vec<u8>) + Send + 'static) -> (String, Arc<Mutex<Vec<String>>>) {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let seen = Arc::new(Mutex::new(Vec::new()));
    let address = format!("http://{}", listener.local_addr().unwrap());
    let log = seen.clone();
    std::thread::spawn(move || {
        for mut connection in listener.incoming().flatten() {
            let lines = BufReader::new(&connection).lines().map_while(Result::ok).take_while(|line| !line.is_empty());
            let request = lines.collect::<Vec<_>>().join("\n").to_lowercase();
            let (head, body) = answer(&request);
            log.lock().unwrap().push(request);
            connection
                .write_all(&[format!("HTTP/1.1 {head}\r\nConnection: close\r\n\r\n").as_bytes(), &body].concat())
                .ok();
        }
    });
    (address, seen)
}

fn from_hub(lab: &Lab, hub: &str) -> Command {
    let mut command = lab.command("embed s.svs -o out --encoder lab/vit");
    command.env_remove("HF_HUB_OFFLINE").env("NO_PROXY", "127.0.0.1,localhost").env("HF_ENDPOINT", hub);
    command.env_remove("HF_TOKEN").env_remove("HF_TOKEN_PATH").env("HF_HOME", lab.path("home"));
    command
}

#[test]
fn a_token_goes_only_to_the_hub_that_asks_for_it() {
    let (store, at_store) = serve(|_| ("200 OK".into(), weights(0)));
    let (hub, _) = serve(move |request| match request {
        _ if request.starts_with("get /lab/vit/") => {
            (format!("307 Moved\r\nLocation: {}", request.split(' ').nth(1).unwrap().replace("vit", "renamed")), vec![])
        }
        _ if !request.contains("authorization: bearer open-sesame") => ("401 Unauthorized".into(), vec![]),
        _ if request.contains("config.json") => ("200 OK".into(), CONFIG.into()),
        _ => (format!("302 Found\r\nLocation: {store}/weights"), vec![]),
    });
    let lab = one_slide();
    finish(2, &mut from_hub(&lab, &hub)).says(&["gated", "HF_TOKEN"]);
    let refused = finish(2, from_hub(&lab, &hub).env("HF_TOKEN", "open-barley"));
    assert!(!refused.says(&["token was refused"]).messages.contains("barley"));
    finish(0, from_hub(&lab, &hub).env("HF_TOKEN", "open-sesame"));
    lab.write("home/token", "open-sesame\r\n");
    finish(0, from_hub(&lab, &hub).args(["--cache", "second"]));
    let at_store = at_store.lock().unwrap();
    assert!(at_store.len() == 2 && at_store.iter().all(|request| !request.contains("sesame")), "{at_store:?}");
    lab.run("embed s.svs -o offline --encoder lab/vit");

    let (stranger, at_stranger) = serve(|_| ("401 Unauthorized".into(), vec![]));
    let (hub, _) = serve(move |_| (format!("302 Found\r\nLocation: {stranger}/login"), vec![]));
    finish(2, from_hub(&lab, &hub).args(["--cache", "third"])).says(&["status 401"]);
    assert!(!at_stranger.lock().unwrap().concat().contains("sesame"));
}

#[test]
fn no_part_of_a_transformer_is_kept() {
    let lab = one_slide();
    let whole = weights(0).len();
    for (head, expected) in [
        ("200 OK".to_owned(), "cut short"),
        (format!("200 OK\r\nContent-Length: {whole}"), "cut short"),
        ("200 OK\r\nContent-Length: 99000000000".into(), "over the limit"),
        ("404 Not Found".into(), "no such file"),
    ] {
        let (hub, _) = serve(move |request| {
            if request.contains("config.json") {
                ("200 OK".into(), CONFIG.into())
            } else {
                (head.clone(), weights(0)[..whole - 1].into())
            }
        });
        finish(2, &mut from_hub(&lab, &hub)).says(&["model.safetensors", expected]);
        assert!(!lab.path(".cache/weights").exists());
    }
}

fn has_partial_download(lab: &Lab) -> bool {
    lab.path(".cache/downloads").read_dir().is_ok_and(|mut files| files.next().is_some())
}

/// A hub that states the hash of the weights, and sends for them to a `store`.
fn hub_before(store: String) -> String {
    let sha256: String = Sha256::digest(weights(0)).iter().map(|byte| format!("{byte:02x}")).collect();
    let redirect = format!("302 Found\r\nX-Linked-Etag: \"{sha256}\"\r\nLocation: {store}/weights");
    serve(
        move |request| {
            if request.contains("config.json") { ("200 OK".into(), CONFIG.into()) } else { (redirect.clone(), vec![]) }
        },
    )
    .0
}

#[test]
fn a_download_waits_out_a_busy_server_and_goes_on_where_it_broke_even_in_a_later_run() {
    let count = AtomicUsize::new(0);
    let (store, requests) = serve(move |request| {
        let range = request.split("range: bytes=").nth(1).and_then(|range| range.split('-').next()?.parse().ok());
        let rest = weights(0).split_off(range.unwrap_or(0));
        let head =
            format!("{}\r\nContent-Length: {}", if range.is_some() { "206 Partial" } else { "200 OK" }, rest.len());
        match count.fetch_add(1, Ordering::Relaxed) {
            0 => ("429 Slow down\r\nRetry-After: 0".into(), vec![]),
            1 => ("503 Busy".into(), vec![]),
            2 | 3 => (head, rest[..1000].into()),
            4 => ("403 Forbidden".into(), vec![]),
            _ => (head, rest),
        }
    });
    let hub = hub_before(store.replace("127.0.0.1", "localhost"));
    let lab = one_slide();
    finish(2, &mut from_hub(&lab, &hub)).says(&["status 429. Trying again", "localhost answered with status 403"]);
    finish(0, &mut from_hub(&lab, &hub));
    let requests = requests.lock().unwrap();
    assert!(requests.len() == 6 && requests[3].contains("bytes=1000-") && requests[5].contains("bytes=2000-"));
    assert!(!has_partial_download(&lab));
}

#[test]
fn weights_without_the_hubs_hash_are_not_kept_and_a_host_that_is_down_is_named() {
    let lab = one_slide();
    let (store, _) = serve(|_| ("200 OK".into(), weights(1)));
    finish(2, &mut from_hub(&lab, &hub_before(store))).says(&["does not have the SHA-256 that the hub states"]);
    assert!(!lab.path(".cache/weights").exists() && !has_partial_download(&lab));
    let closed = TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap().port();
    let hub = hub_before(format!("http://localhost:{closed}"));
    finish(2, &mut from_hub(&lab, &hub)).says(&["localhost cannot be reached", "HTTPS_PROXY"]);
}
