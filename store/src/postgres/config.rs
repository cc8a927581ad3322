//! Where a journal is in PostgreSQL, and how to connect. No text made here holds the password.

use std::error::Error;
use std::fmt;
use std::net::IpAddr;
use std::str::FromStr;
use std::time::Duration;

use percent_encoding::percent_decode_str;
use postgres::Client;
use postgres::config::{Host, SslMode};
use tidemill_core::journal::JournalError;

use super::tls::{self, Trust};

/// A parsed `postgres://` URL. It takes libpq's parameters, and two of its own:
///
/// - `journal=NAME` names the journal. The default is `job`.
/// - `lease=SECONDS` is how long a silent owner keeps its lease. The default is 10.
///
/// Without `sslmode`, a server on this machine is reached in plain, and any other as with
/// `verify-full`. Without a password, `PGPASSWORD` is used.
#[derive(Clone)]
pub struct PostgresConfig {
    connection: postgres::Config,
    trust: Trust,
    pub(super) name: String,
    pub(super) lease: Duration,
}

impl FromStr for PostgresConfig {
    type Err = JournalError;

    fn from_str(url: &str) -> Result<PostgresConfig, JournalError> {
        // A mistyped URL may have its password anywhere, so none of it is repeated.
        let wrong = |why: &str| JournalError::unavailable("the PostgreSQL URL", why);
        let credentials = url.find('@').filter(|&at| !url[..at].contains('=')).unwrap_or(0);
        let (base, query) =
            url.split_at(url[credentials..].find('?').map_or(url.len(), |at| credentials + at));
        if base.matches('@').count() > 1 {
            return Err(wrong("an @ in a password is written %40"));
        }
        let (mut name, mut lease, mut mode, mut roots, mut rest) =
            (None, None, None, None, Vec::new());
        for pair in query.split(['?', '&']).filter(|pair| !pair.is_empty()) {
            let (key, value) = pair.split_once('=').unwrap_or((pair, ""));
            let value = Some(percent_decode_str(value).decode_utf8_lossy().into_owned());
            match key {
                "journal" => name = value,
                "lease" => lease = value,
                "sslmode" => mode = value,
                "sslrootcert" => roots = value,
                _ => rest.push(pair),
            }
        }
        let parsed = format!("{base}?{}", rest.join("&")).parse::<postgres::Config>();
        let mut connection =
            parsed.map_err(|_| wrong("its host, its port or a parameter is not valid"))?;
        let seconds =
            lease.map_or(Some(10), |text| text.parse().ok()).filter(|s| (1..=3600).contains(s));
        let lease =
            Duration::from_secs(seconds.ok_or_else(|| wrong("lease is from 1 to 3600 seconds"))?);

        let local = connection.get_hosts().iter().all(is_local)
            && connection.get_hostaddrs().iter().all(IpAddr::is_loopback);
        let (ssl_mode, verify) = match mode.as_deref() {
            None if local && roots.is_none() => (SslMode::Disable, false),
            None | Some("verify-ca" | "verify-full") => (SslMode::Require, true),
            Some("require") => (SslMode::Require, roots.is_some()),
            Some("prefer" | "allow") => (SslMode::Prefer, roots.is_some()),
            Some("disable") => (SslMode::Disable, false),
            Some(_) => return Err(wrong("sslmode is disable, prefer, require or verify-full")),
        };
        let trust = match roots.filter(|roots| roots != "system") {
            _ if !verify => Trust::Anyone,
            Some(file) => Trust::File(file.into()),
            None => Trust::System,
        };
        connection.ssl_mode(ssl_mode);
        if let (None, Ok(password)) = (connection.get_password(), std::env::var("PGPASSWORD")) {
            connection.password(password);
        }
        if connection.get_connect_timeout().is_none() {
            connection.connect_timeout(Duration::from_secs(10));
        }
        if connection.get_tcp_user_timeout().is_none() {
            connection
                .tcp_user_timeout(Duration::from_secs(30))
                .keepalives_idle(Duration::from_secs(15));
        }
        Ok(PostgresConfig { connection, trust, name: name.unwrap_or("job".to_owned()), lease })
    }
}

fn is_local(host: &Host) -> bool {
    let Host::Tcp(name) = host else { return true };
    name == "localhost" || name.parse().is_ok_and(|address: IpAddr| address.is_loopback())
}

impl PostgresConfig {
    /// The journal's name.
    pub fn journal(&self) -> &str {
        &self.name
    }

    /// The same place, with another journal.
    pub fn with_journal(&self, name: &str) -> PostgresConfig {
        PostgresConfig { name: name.to_owned(), ..self.clone() }
    }

    pub(super) fn connect(&self) -> Result<Client, JournalError> {
        let connector = tls::connector(&self.trust).map_err(|error| self.error(&*error))?;
        self.connection.connect(connector).map_err(|error| self.error(&error))
    }

    pub(super) fn error(&self, error: &(dyn Error + 'static)) -> JournalError {
        let causes = std::iter::successors(Some(error), |&error| error.source());
        JournalError::unavailable(
            self,
            causes.map(ToString::to_string).collect::<Vec<_>>().join(": "),
        )
    }
}

impl fmt::Display for PostgresConfig {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("postgres://")?;
        match self.connection.get_hosts().first() {
            Some(Host::Tcp(name)) => f.write_str(name)?,
            Some(Host::Unix(folder)) => write!(f, "{}", folder.display())?,
            None => {}
        }
        self.connection.get_ports().iter().take(1).try_for_each(|port| write!(f, ":{port}"))?;
        write!(f, "/{}?journal={}", self.connection.get_dbname().unwrap_or_default(), self.name)
    }
}

impl fmt::Debug for PostgresConfig {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_remote_server_must_prove_itself_unless_told_otherwise() {
        let security = |url: &str| {
            let config: PostgresConfig = url.parse().unwrap();
            (config.connection.get_ssl_mode(), config.trust)
        };
        assert_eq!(security("postgres://db.example/d"), (SslMode::Require, Trust::System));
        assert_eq!(
            security("postgres://localhost/d?hostaddr=192.0.2.1"),
            (SslMode::Require, Trust::System)
        );
        assert_eq!(security("postgres://[::1]/d"), (SslMode::Disable, Trust::Anyone));
        assert_eq!(
            security("postgres://db.example/d?sslmode=require&sslrootcert=a%20b"),
            (SslMode::Require, Trust::File("a b".into()))
        );
    }

    #[test]
    fn no_text_holds_the_password() {
        for url in [
            "u:secret@h/d",
            "u:a?secret@h/d",
            "u:a@secret@h/d",
            "u:secret/d",
            "h/d?password=secret",
            "h?password=a&secret",
        ] {
            let shown = format!("{:?}", format!("postgres://{url}").parse::<PostgresConfig>());
            assert!(!shown.contains("secret"), "{shown}");
        }
    }
}
