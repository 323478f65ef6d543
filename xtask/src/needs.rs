//! What a command must have before it starts: servers, and programs.

use provision::{Product, Program, Result, Tool};

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Need {
    /// With its release series.
    MySql(&'static str),
    MariaDb,
    /// With its major version.
    Postgres(u32),
    /// Whichever of MySQL and MariaDB is easiest to get.
    AnySqlServer,
    Tool(Tool),
    Program(Program),
    Browser,
}

pub const MYSQL: Need = Need::MySql("8.4");
pub const MARIADB: Need = Need::MariaDb;
pub const POSTGRES: Need = Need::Postgres(18);
pub const KAFKA: Need = Need::Tool(Tool::Kafka);
pub const RABBITMQ: Need = Need::Tool(Tool::RabbitMq);
pub const NSQ: Need = Need::Tool(Tool::Nsq);
pub const CANAL: Need = Need::Tool(Tool::Canal);
pub const OPENSEARCH: Need = Need::Tool(Tool::OpenSearch("3.5.0"));
pub const HBASE: Need = Need::Tool(Tool::HBase);
pub const CLICKHOUSE: Need = Need::Tool(Tool::ClickHouse);
pub const REDIS: Need = Need::Tool(Tool::Redis);
pub const VALKEY: Need = Need::Tool(Tool::Valkey);
pub const SCHEMA_REGISTRY: Need = Need::Tool(Tool::SchemaRegistry);
/// Every broker listens with TLS too, and so do some MySQL servers.
pub const CERTIFICATES: Need = Need::Program(Program::OpenSsl);

impl Need {
    fn product(self) -> Option<Result<Product>> {
        match self {
            Self::MySql(series) => Some(Ok(Product::mysql(series))),
            Self::MariaDb => Some(Ok(Product::MariaDb)),
            Self::Postgres(major) => Some(Ok(Product::Postgres(major))),
            Self::AnySqlServer => Some(Product::any()),
            _ => None,
        }
    }

    fn program(self) -> Option<Program> {
        match self {
            Self::Program(program) => Some(program),
            Self::Browser => provision::chromium().is_none().then_some(Program::Firefox),
            _ => None,
        }
    }

    /// The name under which the testkit knows it, if it is a server.
    pub fn server_name(self) -> Option<String> {
        match self {
            Self::Tool(tool) => Some(tool.name()),
            _ => Some(self.product()?.ok()?.to_string()),
        }
    }

    fn check(self) -> Result<()> {
        match (self, self.product()) {
            (Self::Tool(tool), _) => tool.check(),
            (_, Some(product)) => product?.check(),
            _ => self.program().map_or(Ok(()), Program::check),
        }
    }

    fn install(self) -> Result<()> {
        match (self, self.product()) {
            (Self::Tool(tool), _) => tool.install().map(drop),
            (_, Some(product)) => product?.install().map(drop),
            _ => self.program().map_or(Ok(()), |program| program.install().map(drop)),
        }
    }
}

/// Names at once everything that stands in the way of installing them.
pub fn check(needs: &[Need]) -> Result<()> {
    let mut missing: Vec<_> = needs.iter().filter_map(|need| need.check().err()).collect();
    missing.sort();
    missing.dedup();
    if missing.is_empty() { Ok(()) } else { Err(format!("this machine lacks\n  {}", missing.join("\n  "))) }
}

pub fn install(needs: &[Need]) -> Result<()> {
    check(needs)?;
    needs.iter().try_for_each(|need| need.install())
}
