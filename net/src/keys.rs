//! The names of the security properties that are read here, for clients and nodes alike. The
//! broker's table of settings declares them by these constants.

pub const SECURITY_PROTOCOL: &str = "security.protocol";
pub const SSL_KEYSTORE_TYPE: &str = "ssl.keystore.type";
pub const SSL_KEYSTORE_LOCATION: &str = "ssl.keystore.location";
pub const SSL_KEYSTORE_KEY: &str = "ssl.keystore.key";
pub const SSL_KEYSTORE_CERTIFICATE_CHAIN: &str = "ssl.keystore.certificate.chain";
pub const SSL_KEYSTORE_PASSWORD: &str = "ssl.keystore.password";
pub const SSL_KEY_PASSWORD: &str = "ssl.key.password";
pub const SSL_TRUSTSTORE_TYPE: &str = "ssl.truststore.type";
pub const SSL_TRUSTSTORE_LOCATION: &str = "ssl.truststore.location";
pub const SSL_TRUSTSTORE_CERTIFICATES: &str = "ssl.truststore.certificates";
pub const SSL_TRUSTSTORE_PASSWORD: &str = "ssl.truststore.password";
pub const SSL_ENDPOINT_IDENTIFICATION_ALGORITHM: &str = "ssl.endpoint.identification.algorithm";
pub const SSL_PROTOCOL: &str = "ssl.protocol";
pub const SSL_ENABLED_PROTOCOLS: &str = "ssl.enabled.protocols";
pub const SSL_CIPHER_SUITES: &str = "ssl.cipher.suites";
pub const SASL_MECHANISM: &str = "sasl.mechanism";
pub const SASL_JAAS_CONFIG: &str = "sasl.jaas.config";
pub const SASL_LOGIN_CALLBACK_HANDLER_CLASS: &str = "sasl.login.callback.handler.class";
pub const SASL_OAUTHBEARER_TOKEN_ENDPOINT_URL: &str = "sasl.oauthbearer.token.endpoint.url";
pub const SASL_OAUTHBEARER_CLIENT_CREDENTIALS_CLIENT_ID: &str =
    "sasl.oauthbearer.client.credentials.client.id";
pub const SASL_OAUTHBEARER_CLIENT_CREDENTIALS_CLIENT_SECRET: &str =
    "sasl.oauthbearer.client.credentials.client.secret";
pub const SASL_OAUTHBEARER_SCOPE: &str = "sasl.oauthbearer.scope";
