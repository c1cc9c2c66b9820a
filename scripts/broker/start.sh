#!/bin/sh
# Starts one Kafka node for trying and testing, in Docker or outside: start.sh JARS STATE BIND_ADDRESS
#
#   KAFKA_PORT      plaintext, with all rights
#   KAFKA_PORT + 1  TLS, with STATE/certificate.pem
#   KAFKA_PORT + 2  TLS and SASL: `admin` has all rights, and `guest` none
set -eu
jars=$1 state=$2 bind=$3 port=${KAFKA_PORT:-9092}
tls=$((port + 1)) sasl=$((port + 2)) controller=$((port + 3))
security=org.apache.kafka.common.security

mkdir -p "$state"
cat >"$state/server.properties" <<END
process.roles=broker,controller
node.id=1
controller.quorum.voters=1@127.0.0.1:$controller
controller.listener.names=CONTROLLER
listeners=PLAINTEXT://$bind:$port,SSL://$bind:$tls,SASL_SSL://$bind:$sasl,CONTROLLER://127.0.0.1:$controller
advertised.listeners=PLAINTEXT://127.0.0.1:$port,SSL://127.0.0.1:$tls,SASL_SSL://127.0.0.1:$sasl
listener.security.protocol.map=PLAINTEXT:PLAINTEXT,SSL:SSL,SASL_SSL:SASL_SSL,CONTROLLER:PLAINTEXT
log.dirs=$state/data
auto.create.topics.enable=false
offsets.topic.replication.factor=1
offsets.topic.num.partitions=4
transaction.state.log.replication.factor=1
transaction.state.log.min.isr=1
transaction.state.log.num.partitions=2
group.initial.rebalance.delay.ms=0
group.min.session.timeout.ms=1000
group.consumer.min.heartbeat.interval.ms=500
group.consumer.heartbeat.interval.ms=500
log.cleaner.backoff.ms=1000

ssl.keystore.type=PKCS12
ssl.keystore.location=$state/keystore.p12
ssl.keystore.password=keystore
sasl.enabled.mechanisms=PLAIN,SCRAM-SHA-256,SCRAM-SHA-512,OAUTHBEARER
listener.name.sasl_ssl.plain.sasl.jaas.config=$security.plain.PlainLoginModule required user_admin="admin-secret" user_guest="guest-secret";
listener.name.sasl_ssl.scram-sha-256.sasl.jaas.config=$security.scram.ScramLoginModule required;
listener.name.sasl_ssl.scram-sha-512.sasl.jaas.config=$security.scram.ScramLoginModule required;
listener.name.sasl_ssl.oauthbearer.sasl.jaas.config=$security.oauthbearer.OAuthBearerLoginModule required unsecuredLoginStringClaim_sub="admin";
authorizer.class.name=org.apache.kafka.metadata.authorizer.StandardAuthorizer
super.users=User:ANONYMOUS;User:admin
END

if [ ! -d "$state/data" ]; then
  set -- -keystore "$state/keystore.p12" -storepass keystore -alias broker
  keytool -genkeypair "$@" -keyalg EC -dname CN=localhost -ext san=ip:127.0.0.1,dns:localhost -validity 365
  keytool -exportcert "$@" -rfc -file "$state/certificate.pem"
  java -cp "$jars/*" kafka.tools.StorageTool format -t a29sbGVjdG9yLXRlc3RzMQ -c "$state/server.properties" \
    --add-scram 'SCRAM-SHA-256=[name=admin,password=admin-secret]' \
    --add-scram 'SCRAM-SHA-512=[name=admin,password=admin-secret]'
fi
exec java -Xmx1g -cp "$jars/*" kafka.Kafka "$state/server.properties"
