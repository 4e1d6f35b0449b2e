#!/usr/bin/env bash
# Makes the security suite's certificates in the current folder. Every password is `open-sesame`.
set -euo pipefail
password=open-sesame
names=subjectAltName=IP:127.0.0.1,DNS:localhost
p256=(-newkey ec -pkeyopt ec_paramgen_curve:P-256)

self_signed() {
    openssl req -x509 -nodes -newkey rsa:2048 -subj "/CN=$1" -addext $names -keyout "$1.key" -out "$1.crt"
    cat "$1.key" "$1.crt" >"$1.pem"
}

# A name, its extensions, and then how to make its key. CA and SIGN change who signs it, and how.
issue() {
    local name=$1 extensions=$2 ca=${CA:-ca}
    shift 2
    echo "$extensions" >extensions
    openssl req -new -nodes "$@" -subj "/CN=${CN:-$name}" -keyout "$name.key" |
        openssl x509 -req -CA "$ca.crt" -CAkey "$ca.key" ${SIGN:--days 30} -extfile extensions -out "$name.crt"
    cat "$name.key" "$name.crt" >"$name.pem"
}

self_signed ca
self_signed self-signed
issue broker $names -newkey rsa:2048
issue client extendedKeyUsage=clientAuth "${p256[@]}"
issue client-rsa extendedKeyUsage=clientAuth -newkey rsa:2048
CA=self-signed issue stranger extendedKeyUsage=clientAuth "${p256[@]}"

issue wrong-name subjectAltName=DNS:elsewhere.invalid "${p256[@]}"
CN=localhost issue name-in-cn basicConstraints=CA:FALSE "${p256[@]}"
issue p521 $names -newkey ec -pkeyopt ec_paramgen_curve:P-521
SIGN="-days 30 -sha1" issue sha1 $names "${p256[@]}"
issue for-clients $names$'\n'extendedKeyUsage=clientAuth "${p256[@]}"

java "$(dirname "$0")/java/VersionOne.java" | cat broker.key - >version-1.pem

# `x509` cannot date a certificate in the past.
printf '[ca]\ndefault_ca=c\n[c]\ndatabase=index\nserial=serial\nnew_certs_dir=.\npolicy=p\n[p]\nCN=supplied\n' >ca.conf
: >index
echo 01 >serial
openssl req -new -nodes "${p256[@]}" -subj /CN=expired -keyout expired.key -out expired.csr
openssl ca -batch -notext -config ca.conf -md sha256 -cert ca.crt -keyfile ca.key -extfile <(echo $names) \
    -startdate 20200101000000Z -enddate 20210101000000Z -in expired.csr -out expired.crt
cat expired.key expired.crt >expired.pem

openssl pkcs8 -topk8 -v2 aes-256-cbc -in client.key -passout pass:$password -out client-encrypted.key
openssl ec -aes256 -in client.key -passout pass:$password -out client-legacy.key
openssl pkcs12 -export -in client.crt -inkey client.key -certfile ca.crt -passout pass:$password -out client.p12
openssl pkcs12 -export -in client-rsa.crt -inkey client-rsa.key -passout pass:$password -out client-rsa.p12
openssl pkcs12 -export -nokeys -in ca.crt -passout pass:$password -out trust-openssl.p12
keytool -importkeystore -srckeystore client-rsa.p12 -srcstorepass $password -srcalias 1 \
    -destkeystore client.jks -deststoretype JKS -deststorepass $password -destkeypass "$password-key"
for type in JKS PKCS12; do
    keytool -importcert -noprompt -file ca.crt -keystore trust.$type -storetype $type -storepass $password
done

# The key with which the tests' token endpoint signs, as the set of keys that Kafka checks tokens by.
openssl genpkey -algorithm RSA -pkeyopt rsa_keygen_bits:2048 -out issuer.key
modulus=$(openssl rsa -in issuer.key -noout -modulus | cut -d= -f2 | basenc --base16 -d | basenc --base64url -w0 | tr -d =)
printf '{"keys":[{"kty":"RSA","kid":"issuer","alg":"RS256","use":"sig","e":"AQAB","n":"%s"}]}' "$modulus" >jwks.json
