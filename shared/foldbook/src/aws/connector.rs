//! HTTP to what has no SDK: a collector of spans, and the URL at which CloudFormation waits for an answer.

use aws_smithy_http_client::{
    Connector,
    proxy::ProxyConfig,
    tls::{Provider, rustls_provider::CryptoMode},
};

/// It takes its proxy from the same variables as the SDK's clients.
pub(crate) fn connector() -> Connector {
    Connector::builder().tls_provider(Provider::Rustls(CryptoMode::AwsLc)).proxy_config(ProxyConfig::from_env()).build()
}
