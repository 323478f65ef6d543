//! A TCP proxy on loopback that injects faults.

use std::io::{Read, Write};
use std::net::{Shutdown, TcpListener, TcpStream};
use std::sync::{Arc, Mutex, mpsc};
use std::time::{Duration, Instant};

#[derive(Default)]
struct Plan {
    port: u16,
    closed: bool,
    /// How long bytes take in each direction.
    delay: Duration,
    connections: Vec<TcpStream>,
    /// The next bytes from the server that match this get one bit flipped.
    damage: Option<Vec<u8>>,
    /// All connections are cut once the server has sent this many more bytes.
    cut_after: Option<usize>,
    /// Each connection is cut once the server has answered this many times on it.
    cut_after_answers: Option<usize>,
    /// How many connections have been taken.
    taken: usize,
    /// The connections with a lower number pass nothing on, not even their end.
    wedged_below: usize,
}

impl Plan {
    fn cut(&mut self) {
        self.connections.drain(..).for_each(|connection| drop(connection.shutdown(Shutdown::Both)));
    }
}

/// A running proxy. It cuts its connections when dropped.
pub struct Proxy {
    /// The host and port that it listens on.
    pub address: String,
    plan: Arc<Mutex<Plan>>,
}

impl Proxy {
    /// Relays to this port on loopback.
    pub fn to(port: u16) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").expect("a port");
        let proxy = Self {
            address: listener.local_addr().expect("an address").to_string(),
            plan: Arc::new(Mutex::new(Plan { port, ..Plan::default() })),
        };
        let plan = proxy.plan.clone();
        std::thread::spawn(move || {
            for client in listener.incoming().flatten().take_while(|_| !plan.lock().expect("no panic").closed) {
                let mut planned = plan.lock().expect("no panic");
                let port = planned.port;
                let number = planned.taken;
                planned.taken += 1;
                drop(planned);
                if let Ok(server) = TcpStream::connect(("127.0.0.1", port)) {
                    relay(&client, &server, &plan, number, false);
                    relay(&server, &client, &plan, number, true);
                }
            }
        });
        proxy
    }

    /// Relays with this delay in each direction.
    pub fn delaying(port: u16, delay: Duration) -> Self {
        let proxy = Self::to(port);
        proxy.change(|plan| plan.delay = delay);
        proxy
    }

    fn change(&self, change: impl FnOnce(&mut Plan)) {
        change(&mut self.plan.lock().expect("no panic"));
    }

    /// Cuts the open connections. New ones are still taken.
    pub fn cut(&self) {
        self.change(Plan::cut);
    }

    /// Cuts the open connections once the server has sent this many more bytes.
    pub fn cut_after(&self, bytes: usize) {
        self.change(|plan| plan.cut_after = Some(bytes));
    }

    /// Cuts every connection in place of one of the server's answers, after this many others.
    pub fn cut_after_answers(&self, count: usize) {
        self.change(|plan| plan.cut_after_answers = Some(count));
    }

    /// The open connections stay open, and carry nothing more. New ones work.
    pub fn wedge(&self) {
        self.change(|plan| plan.wedged_below = plan.taken);
    }

    /// As `wedge`, for new connections too: the server seems frozen.
    pub fn freeze(&self) {
        self.change(|plan| plan.wedged_below = usize::MAX);
    }

    /// Ends a `freeze`. The connections have lost bytes, and so are cut.
    pub fn thaw(&self) {
        self.wedge();
        self.cut();
    }

    /// Flips one bit in the next bytes from the server that equal `marker`.
    pub fn damage(&self, marker: &[u8]) {
        self.change(|plan| plan.damage = Some(marker.to_vec()));
    }

    /// New connections go to another server.
    pub fn redirect(&self, port: u16) {
        self.change(|plan| plan.port = port);
    }
}

impl Drop for Proxy {
    fn drop(&mut self) {
        self.change(|plan| plan.closed = true);
        self.cut();
        let _ = TcpStream::connect(&self.address);
    }
}

fn relay(from: &TcpStream, to: &TcpStream, plan: &Arc<Mutex<Plan>>, number: usize, from_server: bool) {
    let copy = |stream: &TcpStream| stream.try_clone().expect("a socket");
    let mut from = copy(from);
    let mut to = copy(to);
    let plan = plan.clone();
    let watched = plan.clone();
    let _ = to.set_nodelay(true);
    plan.lock().expect("no panic").connections.push(copy(&from));
    let (sender, under_way) = mpsc::sync_channel::<(Instant, Vec<u8>)>(256);
    std::thread::spawn(move || {
        let mut buffer = vec![0; 64 << 10];
        let mut answers = 0;
        while let Ok(count @ 1..) = from.read(&mut buffer) {
            let mut plan = plan.lock().expect("no panic");
            if number < plan.wedged_below {
                continue;
            }
            if from_server && plan.cut_after_answers == Some(answers) {
                break;
            }
            answers += 1;
            if from_server {
                inject(&mut plan, &mut buffer[..count]);
            }
            let arrival = Instant::now() + plan.delay;
            drop(plan);
            if sender.send((arrival, buffer[..count].to_vec())).is_err() {
                break;
            }
        }
    });
    std::thread::spawn(move || {
        let _ = under_way.into_iter().try_for_each(|(arrival, bytes)| {
            std::thread::sleep(arrival.saturating_duration_since(Instant::now()));
            to.write_all(&bytes)
        });
        if number >= watched.lock().expect("no panic").wedged_below {
            let _ = to.shutdown(Shutdown::Both);
        }
    });
}

fn inject(plan: &mut Plan, bytes: &mut [u8]) {
    if let Some(place) =
        plan.damage.as_ref().and_then(|marker| bytes.windows(marker.len()).position(|window| window == marker))
    {
        bytes[place] ^= 1;
        plan.damage = None;
    }
    plan.cut_after = plan.cut_after.map(|left| left.saturating_sub(bytes.len()));
    if plan.cut_after.take_if(|left| *left == 0).is_some() {
        plan.cut();
    }
}
