//! A server's TLS port, with certificates that `openssl` makes for the test.

use std::fs;
use std::path::PathBuf;
use std::process::Command;

use pool_factory::discovery::{Discovery, Error, Tls};
use tempfile::TempDir;

use crate::link::Link;
use crate::support::{
    ClosedPorts, QUICK_START, SERVER, capture_the_log, eventually, fails_to_connect, is_logged,
    patient, settles_on,
};
use crate::zookeeper::{ZooKeeper, free_port};

/// The authorities `ca` and `other-ca`, and what they have signed.
struct Certificates(TempDir);

impl Certificates {
    fn new() -> Self {
        let this = Self(tempfile::tempdir().unwrap());
        for ca in ["ca", "other-ca"] {
            this.make(ca, "");
        }
        for (name, ca) in [("server", "ca"), ("client", "ca"), ("stranger", "other-ca")] {
            let options = format!(
                "-CA {ca}.pem -CAkey {ca}.key -addext basicConstraints=CA:FALSE \
                 -addext subjectAltName=IP:127.0.0.1"
            );
            this.make(name, &options);
        }
        this
    }

    fn make(&self, name: &str, options: &str) {
        let arguments = format!(
            "req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -days 2 \
             -subj /CN={name} -keyout {name}.key -out {name}.pem {options}"
        );
        let mut openssl = Command::new("openssl");
        let output = openssl.args(arguments.split_whitespace()).current_dir(&self.0).output();
        let output = output.expect("openssl is missing; run: apt-get install openssl");
        assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    }

    fn file(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    fn tls(&self, ca: &str, identity: &str) -> Tls {
        let file = |name, extension| self.file(name).with_extension(extension);
        Tls::new(file(ca, "pem")).identity(file(identity, "pem"), file(identity, "key"))
    }

    /// Starts a server, and returns it with the address of its TLS port.
    fn serve(&self) -> (ZooKeeper, String) {
        let parts = ["server.key", "server.pem"].map(|name| fs::read(self.file(name)).unwrap());
        fs::write(self.file("keystore.pem"), parts.concat()).unwrap();
        let port = free_port();
        let settings = format!(
            "secureClientPort={port}\nsecureClientPortAddress=127.0.0.1\n\
             serverCnxnFactory=org.apache.zookeeper.server.NettyServerCnxnFactory\n\
             ssl.keyStore.location={}\nssl.trustStore.location={}\n",
            self.file("keystore.pem").display(),
            self.file("ca.pem").display(),
        );
        let zookeeper = ZooKeeper::spawn(1, &settings, &[QUICK_START]);
        zookeeper.wait_until_serving();
        let address = format!("127.0.0.1:{port}");
        eventually("the TLS port opened", || std::net::TcpStream::connect(&address).is_ok());
        (zookeeper, address)
    }
}

#[test]
fn tls_works_and_a_reconnection_uses_renewed_certificates() {
    capture_the_log();
    let certificates = Certificates::new();
    let (zookeeper, address) = certificates.serve();
    let link = Link::to(address);
    let server = patient(&link.address()).tls(certificates.tls("ca", "client")).connect().unwrap();
    server.register("pay", "a:1").unwrap();
    let over_tls = server.watch("pay").unwrap();
    let in_plain_text = patient(&zookeeper.address()).connect().unwrap().watch("pay").unwrap();
    settles_on(&in_plain_text, &["a:1"]);

    // The new key arrives late, which shows that the files are read again.
    certificates.make("client", "-CA ca.pem -CAkey ca.key -addext basicConstraints=CA:FALSE");
    fs::rename(certificates.file("client.key"), certificates.file("late.key")).unwrap();
    link.cut();
    link.mend();
    is_logged(&[&link.address(), "client.key", "No such file"]);
    fs::rename(certificates.file("late.key"), certificates.file("client.key")).unwrap();

    server.register("pay", "b:1").unwrap();
    settles_on(&over_tls, &["a:1", "b:1"]);
}

#[test]
fn each_way_in_which_tls_can_fail_is_named() {
    let certificates = Certificates::new();
    let (_zookeeper, address) = certificates.serve();
    let good = certificates.tls("ca", "client");
    let by_name = address.replace("127.0.0.1", "localhost");
    let anonymous = Tls::new(certificates.file("ca.pem"));

    fails_to_connect(patient(&address), "takes only TLS");
    for (address, tls, cause) in [
        (&address, certificates.tls("other-ca", "client"), "UnknownIssuer"),
        (&by_name, good.clone(), "not valid for name \"localhost\""),
        (&address, anonymous, "client certificate"),
        (&address, certificates.tls("ca", "stranger"), "client certificate"),
        (&SERVER.address(), good, "does not use TLS"),
    ] {
        fails_to_connect(patient(address).tls(tls), cause);
    }
}

#[test]
fn a_bad_tls_file_or_server_name_is_refused_before_connecting() {
    let certificates = Certificates::new();
    let mut closed = ClosedPorts::default();
    let address = format!("127.0.0.1:{}", closed.add());
    let file = |name| certificates.file(name);
    let with_key = |key| Tls::new(file("ca.pem")).identity(file("client.pem"), file(key));

    for (tls, name, fault) in [
        (Tls::new(file("missing.pem")), "missing.pem", "No such file"),
        (Tls::new(file("ca.key")), "ca.key", "no certificate"),
        (with_key("client.pem"), "client.pem", "no unencrypted private key"),
        (with_key("server.key"), "server.key", "KeyMismatch"),
    ] {
        let error = Discovery::builder(&address).tls(tls).connect().unwrap_err();
        assert!(matches!(error, Error::Invalid { what: "TLS file", .. }), "{error}");
        assert!(error.to_string().contains(name) && error.to_string().contains(fault), "{error}");
    }
    let error = Discovery::builder("-.invalid").tls(with_key("client.key")).connect().unwrap_err();
    assert!(matches!(error, Error::Invalid { what: "TLS server name", .. }), "{error}");
}
