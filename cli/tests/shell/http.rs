//! A table on a plain web server, which lists nothing and may ignore preconditions.

use std::collections::HashMap;
use std::io::{BufRead, BufReader, Write};
use std::net::{TcpListener, TcpStream};
use std::sync::{Arc, Mutex};

use crate::basics::shell;
use crate::harness::{Shell, finished};

#[derive(Default)]
struct Site {
    file: Vec<u8>,
    etag: String,
    honours_if_match: bool,
    listings_asked_for: usize,
}

/// Serves one file on 127.0.0.1 until the tests end, and makes it the shell's table.
fn serve(shell: &mut Shell, site: Site) -> Arc<Mutex<Site>> {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    shell.location = format!("http://{}/t.parquet", listener.local_addr().unwrap());
    let site = Arc::new(Mutex::new(site));
    let served = site.clone();
    std::thread::spawn(move || listener.incoming().flatten().for_each(|stream| answer(stream, &served)));
    site
}

fn answer(mut stream: TcpStream, site: &Mutex<Site>) {
    let mut lines = BufReader::new(&stream).lines().map_while(Result::ok).take_while(|line| !line.is_empty());
    let request = lines.next().unwrap_or_default();
    let header = |line: String| line.split_once(": ").map(|(name, value)| (name.to_lowercase(), value.to_owned()));
    let headers: HashMap<_, _> = lines.filter_map(header).collect();
    let mut site = site.lock().unwrap();
    let is_listing = request.starts_with("PROPFIND");
    site.listings_asked_for += usize::from(is_listing);

    let size = site.file.len();
    let range = headers.get("range").and_then(|range| range.strip_prefix("bytes=")?.split_once('-'));
    let range = range.map(|(first, last)| first.parse::<usize>().unwrap()..last.parse::<usize>().unwrap() + 1);
    let is_refused = |tag: &String| site.honours_if_match && (*tag != site.etag || tag.starts_with("W/"));
    let (status, body) = match range {
        _ if is_listing => ("501 Not Implemented".into(), &[][..]),
        _ if headers.get("if-match").is_some_and(is_refused) => ("412 Precondition Failed".into(), &[][..]),
        Some(range) if range.end > size => ("416 Range Not Satisfiable".into(), &[][..]),
        Some(range) => {
            let status =
                format!("206 Partial Content\r\nContent-Range: bytes {}-{}/{size}", range.start, range.end - 1);
            (status, &site.file[range])
        }
        None => ("200 OK".into(), &site.file[..]),
    };
    let head = format!(
        "HTTP/1.1 {status}\r\nETag: {}\r\nContent-Length: {}\r\nConnection: close\r\n\r\n",
        site.etag,
        body.len()
    );
    let _ = stream.write_all(&[head.as_bytes(), if request.starts_with("HEAD") { &[] } else { body }].concat());
}

/// An uncompressed file, whose size depends only on how many rows it has.
fn file(word: &str, rows: u64) -> Vec<u8> {
    let shell = shell();
    let rows = format!("SELECT value AS k, '{word}' AS v FROM range({rows})");
    let copy = format!("COPY ({rows}) TO 'file.parquet' OPTIONS ('compression' 'uncompressed')");
    assert!(finished(shell.command().args(["-c", &copy]).spawn().unwrap()).0);
    std::fs::read(shell.path("file.parquet")).unwrap()
}

const INDEXED: &str = "SET index.root = 'indexes'; CREATE INDEX IF NOT EXISTS i ON t (k)";
const LOOKUP: &str = "SELECT v FROM t WHERE k = 7";

#[test]
fn a_server_that_cannot_list_is_not_asked_again_and_again() {
    let mut shell = shell();
    let site = serve(&mut shell, Site { file: file("old", 100), etag: "\"1\"".into(), ..Site::default() });
    assert_eq!(shell.run(&format!("{LOOKUP}; {LOOKUP}")), "v\nold\nv\nold\n");
    // Left to itself, the client asks eleven times.
    assert!(site.lock().unwrap().listings_asked_for < 8);
}

#[test]
fn a_file_with_a_weak_etag_is_indexed_and_read() {
    let mut shell = shell();
    serve(
        &mut shell,
        Site { file: file("old", 100), etag: "W/\"1\"".into(), honours_if_match: true, ..Site::default() },
    );
    let output = shell.run(&format!("{INDEXED}; {LOOKUP}; SET datafusion.explain.format = 'indent'; EXPLAIN {LOOKUP}"));
    assert!(output.contains("i,created,1,") && output.contains("v\nold\n") && output.contains("index=i,"), "{output}");
}

#[test]
fn a_replaced_file_is_noticed_though_the_server_ignores_if_match() {
    for (weak, rows) in [("", 100), ("W/", 100), ("", 8)] {
        let mut shell = shell();
        let site = serve(&mut shell, Site { file: file("old", 100), etag: format!("{weak}\"1\""), ..Site::default() });
        let mut child = shell.begin(&format!("SET index.max_staleness = '1h'; {INDEXED}; {LOOKUP}"));
        let mut lines = BufReader::new(child.stdout.as_mut().unwrap()).lines().map(Result::unwrap);
        assert!(lines.any(|line| line == "old"));

        *site.lock().unwrap() = Site { file: file("new", rows), etag: format!("{weak}\"2\""), ..Site::default() };
        writeln!(child.stdin.as_mut().unwrap(), "{LOOKUP} LIMIT 9; {LOOKUP};").unwrap();
        let (_, output, errors) = finished(child);
        assert!(output == "v\nnew\nv\nnew\n" && errors.is_empty(), "{output}{errors}");
    }
}
