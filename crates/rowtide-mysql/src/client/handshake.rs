//! Logs in on a new connection: reads the greeting, switches to TLS, and authenticates.

use super::wire::Wire;
use super::{Login, SslMode, server_error};
use crate::cursor::Malformed;
use mysql_common::auth::plugins::{AuthProc, ChallengeResponsePlugin, Context, Response};
use mysql_common::constants::CapabilityFlags as Can;
use mysql_common::io::ParseBuf;
use mysql_common::packets::{AuthPlugin, AuthSwitchRequest, HandshakePacket, HandshakeResponse, SslRequest};
use mysql_common::proto::MySerialize;
use rowtide_core::{Error, Result};
use std::fmt::Display;

const UTF8MB4_GENERAL_CI: u8 = 45;
const MAX_PACKET: u32 = 1 << 30;
const NEEDED: Can = Can::CLIENT_PROTOCOL_41
    .union(Can::CLIENT_SECURE_CONNECTION)
    .union(Can::CLIENT_LONG_PASSWORD)
    .union(Can::CLIENT_TRANSACTIONS)
    .union(Can::CLIENT_MULTI_STATEMENTS)
    .union(Can::CLIENT_MULTI_RESULTS)
    .union(Can::CLIENT_PLUGIN_AUTH)
    .union(Can::CLIENT_PLUGIN_AUTH_LENENC_CLIENT_DATA);

struct Secrets<'a> {
    password: &'a str,
    nonce: Vec<u8>,
    encrypted: bool,
}

impl Context for &Secrets<'_> {
    fn pass(&self) -> &[u8] {
        self.password.as_bytes()
    }

    fn is_ipc_transport(&self) -> bool {
        false
    }

    fn is_tls_transport(&self) -> bool {
        self.encrypted
    }

    fn scramble(&self) -> &[u8] {
        &self.nonce
    }

    fn server_key_pem(&self) -> Option<&[u8]> {
        None
    }
}

fn serialized(packet: &impl MySerialize) -> Vec<u8> {
    let mut bytes = Vec::new();
    packet.serialize(&mut bytes);
    bytes
}

fn cannot_authenticate(why: impl Display) -> Error {
    Error::setup(format!("cannot authenticate: {why}"))
        .fix("use an account with caching_sha2_password or mysql_native_password")
}

/// Logs in, and returns the server's version. `host` is the name that its certificate is checked against.
pub(super) fn log_in(wire: &mut Wire, login: &Login, host: &str) -> Result<String> {
    let packet = wire.packet()?;
    if packet.first() == Some(&0xff) {
        return Err(server_error(packet));
    }
    let greeting: HandshakePacket<'_> = ParseBuf(packet)
        .parse(())
        .map_err(|_| Error::setup("what answers there is not a MySQL server").fix("check the host and the port"))?;
    let greeting = greeting.into_owned();
    let mut capabilities = NEEDED & greeting.capabilities();
    let encrypted = login.tls.mode != SslMode::Disabled && greeting.capabilities().contains(Can::CLIENT_SSL);
    if encrypted {
        capabilities |= Can::CLIENT_SSL;
        wire.reply(&serialized(&SslRequest::new(capabilities, MAX_PACKET, UTF8MB4_GENERAL_CI)))?;
        wire.start_tls(login.tls.client(host)?).map_err(|error| match error.kind() {
            std::io::ErrorKind::InvalidData => Error::setup(format!("TLS failed: {error}"))
                .fix("name the authority that signed the server's certificate, with ?ssl-ca=FILE")
                .fix("use the host name in the certificate, or a weaker ?ssl-mode="),
            _ => rowtide_net::dropped(error),
        })?;
    } else if login.tls.mode >= SslMode::Required {
        return Err(Error::setup("the server does not offer TLS").fix("turn it on there, or use ?ssl-mode=PREFERRED"));
    }

    let mut secrets = Secrets { password: &login.password, nonce: greeting.nonce(), encrypted };
    let plugin = match greeting.auth_plugin() {
        Some(AuthPlugin::CachingSha2Password) => AuthPlugin::CachingSha2Password,
        _ => AuthPlugin::MysqlNativePassword,
    };
    let (mut method, answer) = begin(&plugin, &secrets, login)?;
    let user = Some(login.user.as_bytes());
    let database = None::<&[u8]>;
    let response =
        HandshakeResponse::new(answer.data(), (8, 0, 0), user, database, Some(plugin), capabilities, None, MAX_PACKET);
    wire.reply(&serialized(&response))?;
    loop {
        let answer = match wire.packet()? {
            [0x00, ..] => return Ok(greeting.server_version_str().trim_start_matches("5.5.5-").to_owned()),
            packet @ [0xff, ..] => return Err(server_error(packet)),
            [0x01, challenge @ ..] => method.run(&secrets, challenge).map_err(cannot_authenticate)?,
            packet => {
                let switch: AuthSwitchRequest<'_> = ParseBuf(packet).parse(()).map_err(|_| Malformed)?;
                secrets.nonce = switch.plugin_data().to_vec();
                let answer;
                (method, answer) = begin(&switch.auth_plugin(), &secrets, login)?;
                answer
            }
        };
        if let Some(data) = answer.data() {
            wire.reply(data)?;
        }
    }
}

/// Starts an authentication method, and gives its first answer.
fn begin(plugin: &AuthPlugin<'_>, secrets: &Secrets<'_>, login: &Login) -> Result<(AuthProc, Response)> {
    let exposes_password = matches!(plugin, AuthPlugin::MysqlClearPassword | AuthPlugin::MysqlOldPassword);
    if exposes_password && login.tls.mode < SslMode::Required {
        return Err(Error::setup("the server asks for the password in the clear").fix("use ?ssl-mode=VERIFY_IDENTITY"));
    }
    let mut method = plugin.init().map_err(cannot_authenticate)?;
    let answer = method.run(secrets, &secrets.nonce).map_err(cannot_authenticate)?;
    Ok((method, answer))
}
