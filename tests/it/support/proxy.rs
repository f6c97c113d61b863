//! A loopback proxy that injects faults and records requests.

use std::collections::BTreeMap;
use std::io::{BufRead, BufReader, Read, Write};
use std::net::{TcpListener, TcpStream};
use std::sync::{Arc, Mutex};

use url::form_urlencoded;

#[derive(Clone, Debug)]
pub struct Request {
    /// From 1.
    pub number: usize,
    /// The request line and the headers.
    pub head: String,
    pub body: Vec<u8>,
}

impl Request {
    pub fn path(&self) -> &str {
        self.head.split(' ').nth(1).unwrap()
    }

    pub fn header(&self, name: &str) -> Option<&str> {
        self.head
            .lines()
            .filter_map(|line| line.split_once(": "))
            .find(|(key, _)| key.eq_ignore_ascii_case(name))
            .map(|(_, value)| value)
    }

    /// The path and the body, decoded.
    pub fn text(&self) -> String {
        percent_encoding::percent_decode(&[self.path().as_bytes(), &self.body].concat())
            .decode_utf8_lossy()
            .into_owned()
    }

    /// The path after `/api/v1/`, without the query.
    pub fn endpoint(&self) -> &str {
        let path = self.path().split('?').next().unwrap();
        path.trim_start_matches("/api/v1/")
    }

    /// From the query and from a form.
    pub fn parameters(&self) -> BTreeMap<String, String> {
        let query = self.path().split_once('?').map_or("", |parts| parts.1);
        form_urlencoded::parse(query.as_bytes())
            .chain(form_urlencoded::parse(&self.body))
            .map(|(name, value)| (name.into_owned(), value.into_owned()))
            .collect()
    }

    /// The status and the body that a server gives to this request.
    pub fn send(&self, port: u16) -> (u16, Vec<u8>) {
        // HTTP/1.0 keeps the body in one piece.
        let head = self.head.replacen("HTTP/1.1", "HTTP/1.0", 1);
        let mut server = TcpStream::connect(("127.0.0.1", port)).unwrap();
        server
            .write_all(&[head.as_bytes(), &self.body].concat())
            .unwrap();
        let mut reply = Vec::new();
        server.read_to_end(&mut reply).unwrap();
        let status = std::str::from_utf8(&reply[9..12]).unwrap().parse().unwrap();
        (status, reply.split_off(head_length(&reply)))
    }

    /// A GET of the same endpoint with other parameters.
    pub fn with(&self, parameters: &BTreeMap<String, String>) -> Self {
        let query = form_urlencoded::Serializer::new(String::new())
            .extend_pairs(parameters)
            .finish();
        Self {
            number: self.number,
            head: format!("GET /api/v1/{}?{query} HTTP/1.1\r\n\r\n", self.endpoint()),
            body: Vec::new(),
        }
    }
}

fn head_length(reply: &[u8]) -> usize {
    let blank_line = reply.windows(4).position(|bytes| bytes == b"\r\n\r\n");
    blank_line.unwrap() + 4
}

pub enum Action {
    Pass,
    /// A status, header lines that each end in CRLF, and a body.
    Reply(u16, String, Vec<u8>),
    /// Half of the real body, then the connection closes.
    Cut,
    Drop,
    Hang,
    /// A byte every tenth of a second, without end.
    Trickle,
}

pub fn reply(status: u16, body: &str) -> Action {
    Action::Reply(status, String::new(), body.into())
}

pub struct Proxy {
    pub url: String,
    requests: Arc<Mutex<Vec<Request>>>,
}

impl Proxy {
    pub fn start(
        upstream: Option<u16>,
        decide: impl Fn(&Request) -> Action + Send + Sync + 'static,
    ) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let proxy = Self {
            url: format!("http://{}", listener.local_addr().unwrap()),
            requests: Arc::default(),
        };
        let (requests, decide) = (proxy.requests.clone(), Arc::new(decide));
        std::thread::spawn(move || {
            for client in listener.incoming().flatten() {
                let (requests, decide) = (requests.clone(), decide.clone());
                std::thread::spawn(move || serve(client, upstream, &requests, &*decide));
            }
        });
        proxy
    }

    pub fn requests(&self) -> Vec<Request> {
        self.requests.lock().unwrap().clone()
    }
}

fn serve(
    mut client: TcpStream,
    upstream: Option<u16>,
    log: &Mutex<Vec<Request>>,
    decide: &dyn Fn(&Request) -> Action,
) -> std::io::Result<()> {
    let mut reader = BufReader::new(client.try_clone()?);
    let mut request = Request {
        number: 0,
        head: String::new(),
        body: Vec::new(),
    };
    while !request.head.ends_with("\r\n\r\n") {
        if reader.read_line(&mut request.head)? == 0 {
            return Ok(());
        }
    }
    request.body = vec![
        0;
        request
            .header("content-length")
            .map_or(0, |length| length.parse().unwrap())
    ];
    reader.read_exact(&mut request.body)?;
    {
        let mut log = log.lock().unwrap();
        request.number = log.len() + 1;
        log.push(request.clone());
    }
    let forward = || -> std::io::Result<Vec<u8>> {
        let mut server = TcpStream::connect((
            "127.0.0.1",
            upstream.expect("a test that passes requests on has a server"),
        ))?;
        server.write_all(
            &[
                request
                    .head
                    .replacen("\r\n", "\r\nConnection: close\r\n", 1)
                    .as_bytes(),
                &request.body,
            ]
            .concat(),
        )?;
        let mut reply = Vec::new();
        server.read_to_end(&mut reply).map(|_| reply)
    };
    match decide(&request) {
        Action::Pass => client.write_all(&forward()?),
        Action::Cut => {
            let reply = forward()?;
            let head = head_length(&reply);
            client.write_all(&reply[..(head + reply.len()) / 2])
        }
        Action::Reply(status, headers, body) => {
            let head = format!(
                "HTTP/1.1 {status} Fault\r\nConnection: close\r\nContent-Length: {}\r\n{headers}\r\n",
                body.len()
            );
            client.write_all(&[head.as_bytes(), &body].concat())
        }
        Action::Drop => Ok(()),
        Action::Trickle => {
            client.write_all(b"HTTP/1.1 200 OK\r\nContent-Type: application/json\r\n\r\n")?;
            loop {
                client.write_all(b" ")?;
                std::thread::sleep(std::time::Duration::from_millis(100));
            }
        }
        Action::Hang => reader.read_to_end(&mut Vec::new()).map(drop),
    }
}
