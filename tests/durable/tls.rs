//! TLS to PostgreSQL. psql is libpq, so it is asked too, and checks what these tests expect.

use std::fs;

use pool_factory::durable::Store;

use crate::connecting::refusal;
use crate::fixture::*;
use crate::server::{self, Server};

const NEW_KEY: &str = "-newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes";

#[derive(Clone, Copy, Debug, PartialEq)]
enum Outcome {
    Encrypted,
    Plain,
    Refused,
}
use Outcome::*;

/// The server's URL. In `query`, a `./` stands for its folder.
fn url(server: &Server, host: &str, query: &str) -> String {
    let query = query.replace("./", &format!("{}/", server.folder.display()));
    server::url(server.port, "postgres").replace("127.0.0.1", host) + "?" + &query
}

fn self_sign(server: &Server, name: &str, options: &str) {
    server
        .run(&format!("openssl req -x509 {NEW_KEY} {options} -keyout {name}.key -out {name}.crt"));
}

/// Without `extensions`, OpenSSL before 3.2 makes a certificate of version 1.
fn issue(server: &Server, name: &str, subject: &str, issuer: &str, extensions: &str) {
    issue_for_days(server, name, subject, issuer, extensions, 1);
}

fn issue_for_days(
    server: &Server,
    name: &str,
    subject: &str,
    issuer: &str,
    extensions: &str,
    days: i32,
) {
    fs::write(server.folder.join("extensions"), extensions).unwrap();
    let extensions = if extensions.is_empty() { "" } else { "-extfile extensions" };
    // Debian's program, since later versions refuse to make a certificate that has expired.
    server.run(&format!(
        "openssl req -new {NEW_KEY} -subj /CN={subject} -keyout {name}.key | /usr/bin/openssl x509 -req \
         -text -days {days} -CA {issuer}.crt -CAkey {issuer}.key {extensions} -out {name}.crt"
    ));
}

/// Restarts the server with these certificates, of which the first is its own.
fn present(server: &Server, chain: &[&str]) {
    let (own, files) = (chain[0], chain.join(".crt "));
    server.run(&format!("cat {files}.crt > data/server.crt && cp {own}.key data/server.key"));
    server.configure("ssl = on");
    server.run("pg_ctl -D data -l log restart");
}

#[track_caller]
fn assert_outcome(server: &Server, host: &str, query: &str, expected: Outcome) {
    let answer = match expected {
        Encrypted => "t",
        Plain => "f",
        Refused => "",
    };
    let name = format!("case{}", fastrand::u64(..));
    let url = url(server, host, &format!("{query}&application_name={name}")).replace("?&", "?");
    let own_row = "SELECT ssl FROM pg_stat_ssl WHERE pid = pg_backend_pid()";
    server.run(&format!("test \"$(HOME=. psql -wAtc '{own_row}' '{url}-psql')\" = '{answer}'"));
    if expected == Refused {
        refusal(&url);
        return;
    }
    let _store = Store::open(&url).unwrap();
    let ours = format!(
        "SELECT DISTINCT ssl FROM pg_stat_ssl JOIN pg_stat_activity USING (pid)
         WHERE application_name = '{name}'"
    );
    assert_eq!(server.connect().run(&ours).unwrap(), [answer], "{query}");
}

#[test]
fn sslmode_and_sslrootcert_mean_what_they_mean_to_libpq() {
    let server = Server::start();
    assert!(refusal(&url(&server, "127.0.0.1", "sslmode=require")).contains("TLS"));

    for name in ["own", "stranger"] {
        self_sign(&server, name, &format!("-subj /CN={name} -addext subjectAltName=IP:127.0.0.1"));
    }
    present(&server, &["own"]);
    fs::write(server.folder.join("empty.crt"), "").unwrap();

    // The certificate names 127.0.0.1, and not localhost.
    for (host, query, expected) in [
        ("127.0.0.1", "sslmode=disable", Plain),
        ("127.0.0.1", "", Encrypted),
        ("127.0.0.1", "sslmode=prefer&sslrootcert=./stranger.crt", Plain),
        ("localhost", "sslmode=require", Encrypted),
        ("localhost", "sslmode=require&sslrootcert=./own.crt", Encrypted),
        ("localhost", "sslmode=require&sslrootcert=./stranger.crt", Refused),
        ("localhost", "sslmode=verify-ca&sslrootcert=./own.crt", Encrypted),
        ("127.0.0.1", "sslmode=verify-ca&sslrootcert=./stranger.crt", Refused),
        ("127.0.0.1", "sslmode=verify-full&sslrootcert=./own.crt", Encrypted),
        ("localhost", "sslmode=verify-full&sslrootcert=./own.crt", Refused),
        ("127.0.0.1", "sslmode=verify-full&sslrootcert=./stranger.crt", Refused),
        ("127.0.0.1", "sslmode=verify-full&sslrootcert=./empty.crt", Refused),
        ("127.0.0.1", "sslmode=require&channel_binding=require", Encrypted),
        ("127.0.0.1", "sslmode=require&channel_binding=disable", Encrypted),
        ("127.0.0.1", "sslmode=disable&channel_binding=prefer", Plain),
        ("127.0.0.1", "sslmode=disable&channel_binding=require", Refused),
    ] {
        assert_outcome(&server, host, query, expected);
    }

    // libpq knows this value only from version 16 on.
    assert!(refusal(&url(&server, "127.0.0.1", "sslrootcert=system")).contains("certificate"));

    let verified = url(&server, "127.0.0.1", "sslmode=verify-full&sslrootcert=./own.crt");
    let db = Db::at(Kind::Postgres, |_| verified);
    let queue = db.queue();
    queue.push(&1).unwrap();
    assert_eq!(db.receive(&queue, 1).next(), 1);
    let direct_owners = "SELECT count(backend) FROM pool_factory_owners";
    assert_eq!(server.connect().run(direct_owners).unwrap(), ["1"]);
}

#[test]
fn the_certificates_of_postgresqls_manual_work_with_both_versions_of_tls() {
    let server = Server::start();
    let new = "openssl req -new -nodes -text";
    let sign = "openssl x509 -req -text -days 365";
    fs::write(server.folder.join("authority"), "basicConstraints=critical,CA:TRUE").unwrap();
    server.run(&format!(
        "set -e
         {new} -x509 -days 365 -subj /CN=localhost -keyout alone.key -out alone.crt
         {new} -subj /CN=root -keyout root.key -out root.csr
         {sign} -in root.csr -extfile authority -signkey root.key -out root.crt"
    ));
    issue(&server, "middle", "middle", "root", "basicConstraints=critical,CA:TRUE");
    issue(&server, "near", "localhost", "root", "");
    issue(&server, "far", "localhost", "middle", "");

    for version in ["TLSv1.2", "TLSv1.3"] {
        server.configure(&format!("ssl_max_protocol_version = '{version}'"));
        for (chain, root) in
            [(&["alone"][..], "alone"), (&["near"], "root"), (&["far", "middle"], "root")]
        {
            present(&server, chain);
            let verified = format!("sslmode=verify-full&sslrootcert=./{root}.crt");
            assert_outcome(&server, "localhost", "channel_binding=require", Encrypted);
            assert_outcome(&server, "localhost", &verified, Encrypted);
            assert_outcome(&server, "127.0.0.1", &verified, Refused);
        }
    }
}

#[test]
fn a_chain_is_trusted_only_if_each_link_holds() {
    const AUTHORITY: &str = "basicConstraints=critical,CA:TRUE";
    const NAMED: &str = "subjectAltName=DNS:localhost";
    let server = Server::start();
    self_sign(&server, "root", "-subj /CN=root");
    self_sign(&server, "namesake", "-subj /CN=root");
    for (name, issuer, extensions) in [
        ("sound", "root", AUTHORITY.to_owned()),
        ("server", "root", "basicConstraints=CA:FALSE".to_owned()),
        ("bare", "root", String::new()),
        ("last", "root", format!("{AUTHORITY},pathlen:0")),
        ("beyond", "last", AUTHORITY.to_owned()),
        ("unsigning", "root", format!("{AUTHORITY}\nkeyUsage=digitalSignature")),
        ("limited", "root", format!("{AUTHORITY}\nnameConstraints=permitted;DNS:example.com")),
    ] {
        issue(&server, name, name, issuer, &extensions);
    }
    issue_for_days(&server, "expired", "expired", "root", AUTHORITY, -1);
    let verified = "sslmode=verify-full&sslrootcert=./root.crt";

    // Certificates with and without extensions take different ways through the checks.
    for extensions in ["", NAMED] {
        for (issuers, expected) in [
            (&["sound"][..], Encrypted),
            (&["last"], Encrypted),
            (&["namesake"], Refused),
            (&["server"], Refused),
            (&["bare"], Refused),
            (&["beyond", "last"], Refused),
            (&["expired"], Refused),
        ] {
            issue(&server, "own", "localhost", issuers[0], extensions);
            present(&server, &[&["own"], issuers].concat());
            assert_outcome(&server, "localhost", verified, expected);
        }
        issue_for_days(&server, "own", "localhost", "root", extensions, -1);
        present(&server, &["own"]);
        assert_outcome(&server, "localhost", verified, Refused);
    }

    for (issuer, extensions, expected) in [
        ("unsigning", "", Refused),
        ("sound", "basicConstraints=CA:FALSE", Encrypted),
        ("sound", "subjectAltName=DNS:db.example.com", Refused),
        ("limited", NAMED, Refused),
    ] {
        issue(&server, "own", "localhost", issuer, extensions);
        present(&server, &["own", issuer]);
        assert_outcome(&server, "localhost", verified, expected);
    }

    // OpenSSL does not hold a common name without a dot against the limits, so psql is not asked.
    for extensions in ["", "basicConstraints=CA:FALSE"] {
        issue(&server, "own", "localhost", "limited", extensions);
        present(&server, &["own", "limited"]);
        assert!(refusal(&url(&server, "localhost", verified)).contains("UnknownIssuer"));
    }
}

#[test]
fn a_client_certificate_logs_in_and_is_read_again_once_it_is_refused() {
    let server = Server::start();
    for root in ["root", "next"] {
        self_sign(&server, root, &format!("-subj /CN={root}"));
    }
    issue(&server, "own", "localhost", "root", "");
    issue(&server, "app", "app", "root", "");
    issue(&server, "other", "other", "root", "basicConstraints=CA:FALSE");
    issue(&server, "renewed", "app", "next", "basicConstraints=CA:FALSE");
    let rules = "hostssl all all 127.0.0.1/32 cert\nhostnossl all all 127.0.0.1/32 scram-sha-256";
    fs::write(server.folder.join("data/pg_hba.conf"), rules).unwrap();
    server.configure("ssl_ca_file = '../root.crt'");
    present(&server, &["own"]);

    let identity = |name| format!("sslmode=require&sslcert=./{name}.crt&sslkey=./{name}.key");
    assert_outcome(&server, "127.0.0.1", &identity("app"), Encrypted);
    assert_outcome(&server, "127.0.0.1", &identity("other"), Refused);
    assert_outcome(&server, "127.0.0.1", "sslmode=require", Refused);
    assert!(Store::open(url(&server, "127.0.0.1", &identity("renewed"))).is_err());
    for (key, cause) in [("other.key", "not the key of"), ("app.crt", "holds no PEM key")] {
        let text =
            refusal(&url(&server, "127.0.0.1", &format!("sslcert=./app.crt&sslkey=./{key}")));
        assert!(text.contains(cause), "{text}");
    }

    let store = Store::open(url(&server, "127.0.0.1", &identity("app"))).unwrap();
    let queue = store.queue("jobs").unwrap();
    server.run("cp renewed.crt app.crt && cp renewed.key app.key && cp next.crt root.crt");
    server.run("pg_ctl -D data -l log restart");
    eventually("the new certificate is used", || queue.push(&1).is_ok());
}
