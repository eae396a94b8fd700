//! A real S3 server on the loopback interface, with one bucket.

use std::{
    fs,
    io::{self, Read, Write},
    net::TcpStream,
    path::{Path, PathBuf},
    process::Command,
    thread,
    time::{Duration, Instant},
};

use crate::{Port, Process, process::open_log};

const BUCKET: &str = "history";
const USER: &str = "ringmill";
const PASSWORD: &str = "only-for-tests";
const START_TIMEOUT: Duration = Duration::from_secs(60);

/// Every start uses the same directory and the same port.
pub struct Minio {
    program: PathBuf,
    dir: PathBuf,
    port: Port,
    process: Option<Process>,
}

impl Minio {
    /// `.ci/install` puts the program in `target`, Cargo's directory, unless it is on the path.
    pub fn start(target: &Path, dir: &Path) -> io::Result<Minio> {
        let installed = Some(target.join("minio/bin/minio")).filter(|it| it.exists());
        let program = installed.unwrap_or_else(|| "minio".into());
        let mut minio = Minio { program, dir: dir.into(), port: Port::free(), process: None };
        fs::create_dir_all(dir.join("data").join(BUCKET))?;
        minio.restart()?;
        Ok(minio)
    }

    /// From then on it runs only on a CPU that nothing else wants.
    pub fn deprioritize(&self) -> io::Result<()> {
        let id = self.process.as_ref().expect("it runs").id().to_string();
        let status =
            Command::new("chrt").args(["--all-tasks", "--idle", "--pid", "0", &id]).status()?;
        status.success().then_some(()).ok_or_else(|| io::Error::other("chrt has failed"))
    }

    pub fn kill(&mut self) {
        self.process = None;
    }

    /// Waits until it serves.
    pub fn restart(&mut self) -> io::Result<()> {
        let (mut command, log) = (Command::new(&self.program), self.dir.join("minio.log"));
        command.args(["server", "--address", &self.port.address().to_string()]);
        command.arg("--certs-dir").arg(self.dir.join("certs")).arg(self.dir.join("data"));
        command.envs([("MINIO_ROOT_USER", USER), ("MINIO_ROOT_PASSWORD", PASSWORD)]);
        // It would ask its makers for updates, and refuse a directory on the root file system.
        command.envs([("MINIO_UPDATE", "off"), ("MINIO_BROWSER", "off"), ("MINIO_CI_CD", "on")]);
        let process =
            Process::spawn(command.stdout(open_log(&log)?), &log, None).map_err(|error| {
                io::Error::other(format!("cannot run minio: {error}; run .ci/install"))
            })?;
        let began = Instant::now();
        while !self.is_ready().unwrap_or(false) {
            if began.elapsed() > START_TIMEOUT {
                return Err(io::Error::other(format!(
                    "minio is not ready: {}",
                    process.log_tail(9)
                )));
            }
            thread::sleep(Duration::from_millis(20));
        }
        self.process = Some(process);
        Ok(())
    }

    /// For `ringmill.remote.url`.
    pub fn url(&self) -> String {
        format!("s3://{BUCKET}/cluster")
    }

    /// With these, a client asks no metadata service for an endpoint or for credentials.
    pub fn env(&self) -> [(&'static str, String); 5] {
        [
            ("AWS_ENDPOINT_URL", format!("http://{}", self.port.address())),
            ("AWS_ALLOW_HTTP", "true".to_owned()),
            ("AWS_REGION", "us-east-1".to_owned()),
            ("AWS_ACCESS_KEY_ID", USER.to_owned()),
            ("AWS_SECRET_ACCESS_KEY", PASSWORD.to_owned()),
        ]
    }

    fn is_ready(&self) -> io::Result<bool> {
        let (mut socket, mut reply) = (TcpStream::connect(self.port.address())?, String::new());
        socket.write_all(b"GET /minio/health/cluster HTTP/1.0\r\n\r\n")?;
        socket.read_to_string(&mut reply)?;
        Ok(reply.starts_with("HTTP/1.0 200"))
    }
}
