//! A proxy on loopback in front of one of the tests' own servers.

use std::io::{self, BufRead, BufReader, Read, Write};
use std::net::{Shutdown, TcpListener, TcpStream};
use std::sync::Arc;
use std::thread;

/// An HTTP request, which has not been sent on yet.
pub struct Request {
    /// The request line and the headers.
    pub head: String,
    body: Vec<u8>,
    server: &'static str,
}

impl Request {
    pub fn has_header(&self, name: &str) -> bool {
        self.head.to_lowercase().contains(&format!("\r\n{name}:"))
    }

    pub fn text(&self) -> String {
        format!("{}{}", self.head, String::from_utf8_lossy(&self.body))
    }

    /// Sends it to the server, and returns the whole answer.
    pub fn forward(&self) -> Vec<u8> {
        let mut server = TcpStream::connect(self.server).unwrap();
        write!(server, "{}connection: close\r\n\r\n", self.head).unwrap();
        server.write_all(&self.body).unwrap();
        let mut answer = Vec::new();
        server.read_to_end(&mut answer).map(|_| answer).unwrap()
    }
}

/// An answer with no body. `headers` end in a line end.
pub fn empty_answer(status: &str, headers: &str) -> Vec<u8> {
    format!("HTTP/1.1 {status}\r\n{headers}content-length: 0\r\nconnection: close\r\n\r\n").into()
}

fn listen(serve: impl Fn(TcpStream) -> io::Result<()> + Send + Sync + 'static) -> String {
    let (listener, serve) = (TcpListener::bind("127.0.0.1:0").unwrap(), Arc::new(serve));
    let address = listener.local_addr().unwrap().to_string();
    thread::spawn(move || {
        for client in listener.incoming().flatten() {
            let serve = serve.clone();
            thread::spawn(move || serve(client));
        }
    });
    address
}

/// Lets `answer` answer each request to `server`, and returns the proxy's address.
pub fn http(
    server: &'static str,
    answer: impl Fn(Request) -> Vec<u8> + Send + Sync + 'static,
) -> String {
    listen(move |client| {
        let (mut reader, mut head) = (BufReader::new(&client), String::new());
        while !head.ends_with("\r\n\r\n") {
            if reader.read_line(&mut head)? == 0 {
                return Ok(());
            }
        }
        head.truncate(head.len() - 2);
        let length =
            head.lines().find_map(|line| line.strip_prefix("content-length: ")?.parse().ok());
        let mut body = vec![0; length.unwrap_or(0)];
        reader.read_exact(&mut body)?;
        (&client).write_all(&answer(Request { head, body, server }))
    })
}

/// Passes on only those of the clients' bytes that `is_passed` wants, and returns the proxy's address.
pub fn tcp(
    server: &'static str,
    is_passed: impl Fn(&str) -> bool + Send + Sync + 'static,
) -> String {
    listen(move |mut client| {
        let mut server = TcpStream::connect(server)?;
        let mut back = (server.try_clone()?, client.try_clone()?);
        thread::spawn(move || io::copy(&mut back.0, &mut back.1));
        let mut request = vec![0; 1 << 16];
        while let length @ 1.. = client.read(&mut request)? {
            if is_passed(&String::from_utf8_lossy(&request[..length])) {
                server.write_all(&request[..length])?;
            }
        }
        server.shutdown(Shutdown::Both)
    })
}
