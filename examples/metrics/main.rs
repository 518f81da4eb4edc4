//! A server that leaves gpu-timed on, and serves `/metrics` from a route of its own.
//!
//! `cargo run --release --example metrics -- 9898`, then `curl 127.0.0.1:9898/metrics`. Its requests
//! are stand-ins of known length. Without a GPU they run on the host, and are timed there.

use std::{
    error::Error,
    io::{self, BufRead, BufReader, Read, Write},
    net::{Ipv4Addr, TcpListener, TcpStream},
    sync::Arc,
    thread,
    time::Duration,
};

use cudarc::driver::{CudaStream, DriverError};
use gpu_timed::gpu_timed;
use gpu_timed_examples::{Spin, first_gpu};

const REQUESTS: [(&str, Duration); 2] =
    [("short", Duration::from_millis(5)), ("long", Duration::from_millis(400))];

pub fn main() -> Result<(), Box<dyn Error>> {
    let port: u16 = match std::env::args().nth(1) {
        Some(text) => text.parse().map_err(|_| format!("{text:?} is not a port number"))?,
        None => 0,
    };
    serve(TcpListener::bind((Ipv4Addr::LOCALHOST, port))?)
}

/// Runs until the process is ended.
pub fn serve(listener: TcpListener) -> Result<(), Box<dyn Error>> {
    let context = first_gpu().inspect_err(|reason| println!("Running on the CPU: {reason}")).ok();
    for (kind, length) in REQUESTS {
        let gpu = match &context {
            Some(context) => Some((context.new_stream()?, Spin::load(context)?)),
            None => None,
        };
        thread::spawn(move || {
            let (stream, kernel) = gpu.unzip();
            loop {
                handle(stream.as_ref(), kernel.as_ref(), kind, length).expect("the GPU works");
            }
        });
    }
    println!("Serving http://{}/metrics", listener.local_addr()?);
    for connection in listener.incoming() {
        if let Err(error) = connection.and_then(answer) {
            eprintln!("A scrape failed: {error}");
        }
    }
    Ok(())
}

#[gpu_timed(label = kind)]
fn handle(
    stream: Option<&Arc<CudaStream>>,
    kernel: Option<&Spin>,
    kind: &str,
    length: Duration,
) -> Result<(), DriverError> {
    if let Some((stream, kernel)) = stream.zip(kernel) {
        kernel.launch(stream, length)?;
    }
    // Stands for the wait for the result, without keeping a core busy.
    thread::sleep(length);
    stream.map_or(Ok(()), |stream| stream.synchronize())
}

/// The least of HTTP that a scraper needs. A real server has a framework for this.
fn answer(mut connection: TcpStream) -> io::Result<()> {
    connection.set_read_timeout(Some(Duration::from_secs(2)))?;
    connection.set_write_timeout(Some(Duration::from_secs(2)))?;
    let lines = BufReader::new((&connection).take(16 << 10)).lines();
    let head = lines.take_while(|line| !matches!(line.as_deref(), Ok("")));
    let head: Vec<String> = head.collect::<io::Result<_>>()?;
    let (status, body) = match head.first() {
        // `peek` never waits for the GPU, and forgets nothing.
        Some(line) if line.starts_with("GET /metrics ") => {
            ("200 OK", gpu_timed::peek().to_prometheus())
        }
        _ => ("404 Not Found", "Try /metrics.\n".to_owned()),
    };
    let response = format!(
        "HTTP/1.1 {status}\r\nContent-Type: text/plain; version=0.0.4; charset=utf-8\r\n\
         Content-Length: {}\r\nConnection: close\r\n\r\n{body}",
        body.len()
    );
    connection.write_all(response.as_bytes())
}
