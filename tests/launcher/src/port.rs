//! Reserved ports on the loopback interface.

use std::{
    io,
    net::{Ipv4Addr, SocketAddr},
    sync::Arc,
};

use socket2::{Domain, Socket, Type};

/// Bound but not listening, which keeps the port from others while its broker is down.
#[derive(Clone)]
pub struct Port {
    address: SocketAddr,
    _socket: Arc<Socket>,
}

impl Port {
    pub fn free() -> Port {
        Port::at(0).expect("no free port on the loopback interface")
    }

    pub fn at(number: u16) -> io::Result<Port> {
        let socket = Socket::new(Domain::IPV4, Type::STREAM, None)?;
        socket.bind(&SocketAddr::from((Ipv4Addr::LOCALHOST, number)).into())?;
        // Only now, so that a port that another test holds is refused.
        socket.set_reuse_address(true)?;
        let address = socket.local_addr()?.as_socket().expect("it is an IPv4 socket");
        Ok(Port { address, _socket: Arc::new(socket) })
    }

    pub fn address(&self) -> SocketAddr {
        self.address
    }
}
