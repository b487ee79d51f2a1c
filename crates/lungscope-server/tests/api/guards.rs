use std::io::{Read, Write};
use std::time::Duration;

use serde_json::{Value, json};

use crate::lab::{Lab, slide};

#[test]
fn it_listens_on_loopback_and_needs_this_runs_token() {
    let lab = Lab::new();
    let client = lab.serve();
    let other = lab.serve();
    assert!(client.host.starts_with("127.0.0.1:") && client.token.len() == 32);
    let ask = |path: String| client.send(&format!("GET {path}"), &format!("Host: {}\r\n", client.host), "");
    for token in ["", &other.token, &client.token[..31], &format!("{}0", client.token)] {
        for rest in ["", "/", "/viewer.js", "/api/cases", "/api/cases/new/slide_files/9/0_0.jpeg"] {
            let response = ask(format!("/{token}{rest}"));
            assert!(response.status == 403 && !(response.text() + &response.head).contains(&client.token));
        }
    }
    assert_eq!(ask("/api/cases".into()).status, 403);
    assert!(ask(format!("/{}", client.token)).head.contains(&format!("location: /{}/\r\n", client.token)));
    let page = ask(format!("/{}/", client.token));
    for header in ["default-src 'none'", "referrer-policy: same-origin", "nosniff", "cache-control: no-store"] {
        assert!(page.status == 200 && page.head.contains(header), "{}", page.head);
    }
}

#[test]
fn another_sites_name_or_page_is_refused_even_with_the_token() {
    let lab = Lab::new();
    let client = lab.serve();
    let address = &client.host;
    let body = r#"{"reader":"A","label":"LUAD"}"#;
    let ask = |headers: String| {
        let start = format!("POST /{}/api/cases/new/verdict", client.token);
        client.send(&start, &format!("{headers}Content-Length: {}\r\n", body.len()), body).status
    };
    for host in ["", "site.example", "127.0.0.1.site.example", "localhost.site.example:80", "localhost:80@site.example"]
    {
        assert_eq!(ask(format!("Host: {host}\r\n")), 403, "{host}");
    }
    assert_eq!(ask(String::new()), 403);
    for origin in ["null", "http://site.example", "http://127.0.0.1:1", &format!("http://{address}.site.example")] {
        assert_eq!(ask(format!("Host: {address}\r\nOrigin: {origin}\r\n")), 403, "{origin}");
    }
    assert!(!lab.path("results/verdicts.jsonl").exists());
    assert_eq!(ask(format!("Host: {address}\r\nOrigin: http://{address}\r\n")), 200);
    assert_eq!(ask("Host: localhost:9000\r\nOrigin: http://localhost:9000\r\n".into()), 200);
}

#[test]
fn it_serves_its_own_cases_and_no_other_file() {
    let lab = Lab::new();
    slide(&lab.path("results/stranger.svs"), 101);
    std::fs::write(lab.path("outside.html"), "outside").unwrap();
    let client = lab.serve();
    for path in [
        "cases/stranger/slide.dzi",
        "cases/stranger.svs/slide.dzi",
        "cases/..%2Foutside/report.html",
        "cases/../outside.html",
        "cases/..%2Fresults%2Fnew",
        "cases/new/../../../sources.jsonl",
        "cases/new/label.jpeg",
        "cases/new/slide_files/11/0_0.jpeg",
        "cases/new/slide_files/10/3_0.jpeg",
        "cases/new/slide_files/10/4294967295_0.jpeg",
        "cases/new/slide_files/-1/0_0.jpeg",
        "cases/new/squares/0_0_0.jpeg",
        "cases/new/squares/0_0_4294967295.jpeg",
        "cases/new/sections/axial/NaN",
        "room",
    ] {
        assert_eq!(client.get(path).status, 404, "{path}");
    }
    assert_eq!(client.get("readers.csv?folder=..").status, 400);
    assert_eq!(client.get("cases/new/sections/axial/0").status, 400);
    assert_eq!(client.get("cases/new/verdict").status, 405);
    assert!(client.get("cases/new/report.html").head.contains("content-security-policy: sandbox;"));
}

#[test]
fn requests_and_connections_are_bounded() {
    let lab = Lab::new();
    let client = lab.serve();
    let start = format!("POST /{}/api/cases/new/verdict", client.token);
    let host = format!("Host: {}\r\n", client.host);
    assert_eq!(client.send(&start, &format!("{host}Content-Length: 99999999999\r\n"), "").status, 413);
    let chunk = format!("4001\r\n{}\r\n0\r\n\r\n", " ".repeat(0x4001));
    assert_eq!(client.send(&start, &format!("{host}Transfer-Encoding: chunked\r\n"), &chunk).status, 413);
    assert_eq!(client.send(&start, &format!("{host}Filler: {}\r\n", "a".repeat(70_000)), "").status, 431);
    assert_eq!(client.post("cases/new/verdict", json!({ "reader": "A" })).status, 400);
    let on =
        |content: &Value| client.post("cases/new/verdict", json!({ "reader": "A", "label": null, "content": content }));
    assert_eq!([on(&json!("another")).status, on(&client.get("cases/new").json()["content"]).status], [400, 200]);

    let ask = || {
        let mut stream = client.connect();
        write!(stream, "HEAD / HTTP/1.1\r\n{host}\r\n").unwrap();
        stream
    };
    let answered = |_| {
        let mut stream = ask();
        stream.read_exact(&mut [0]).unwrap();
        stream
    };
    let mut held: Vec<_> = (0..100).map(answered).collect();
    let mut next = ask();
    next.set_read_timeout(Some(Duration::from_millis(200))).unwrap();
    assert!(next.read(&mut [0]).is_err());
    held.pop();
    next.set_read_timeout(None).unwrap();
    assert_eq!(next.read(&mut [0]).unwrap(), 1);
}
