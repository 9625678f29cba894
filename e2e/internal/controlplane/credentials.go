package controlplane

import (
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/pem"
	"fmt"
	"net"
	"os"
	"path/filepath"
	"time"
)

// Files in the control plane's folder that its clients use.
const (
	// AdminKubeconfig may do anything.
	AdminKubeconfig = "admin.kubeconfig"
	// ProxyKubeconfig is the user system:kube-proxy, with only the rights that
	// the API server's built-in role system:node-proxier gives it.
	ProxyKubeconfig = "proxy.kubeconfig"
)

const (
	certFile  = "apiserver.crt"
	keyFile   = "apiserver.key"
	tokenFile = "tokens.csv"
)

const kubeconfigFormat = `apiVersion: v1
kind: Config
current-context: lab
contexts:
- name: lab
  context: {cluster: lab, user: lab}
clusters:
- name: lab
  cluster: {server: %q, certificate-authority: %q}
users:
- name: lab
  user: {token: %q}
`

type credentials struct {
	cert       *x509.Certificate
	adminToken string
}

// writeCredentials makes the keys and tokens of one run.
func writeCredentials(dir string) (credentials, error) {
	key, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	if err != nil {
		return credentials{}, err
	}
	keyDER, err := x509.MarshalECPrivateKey(key)
	if err != nil {
		return credentials{}, err
	}
	cert, err := selfSign(key)
	if err != nil {
		return credentials{}, err
	}
	admin := rand.Text()
	proxy := rand.Text()
	kubeconfig := func(token string) []byte {
		return fmt.Appendf(nil, kubeconfigFormat, apiServerURL(), filepath.Join(dir, certFile), token)
	}
	for name, content := range map[string][]byte{
		keyFile:         pem.EncodeToMemory(&pem.Block{Type: "EC PRIVATE KEY", Bytes: keyDER}),
		certFile:        pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: cert.Raw}),
		tokenFile:       fmt.Appendf(nil, "%s,admin,1,system:masters\n%s,system:kube-proxy,2\n", admin, proxy),
		AdminKubeconfig: kubeconfig(admin),
		ProxyKubeconfig: kubeconfig(proxy),
	} {
		if err := os.WriteFile(filepath.Join(dir, name), content, 0o600); err != nil {
			return credentials{}, err
		}
	}
	return credentials{cert: cert, adminToken: admin}, nil
}

func selfSign(key *ecdsa.PrivateKey) (*x509.Certificate, error) {
	template := &x509.Certificate{
		Subject:               pkix.Name{CommonName: "kube-apiserver"},
		IPAddresses:           []net.IP{hostAddress.Addr().AsSlice()},
		NotBefore:             time.Now().Add(-time.Hour),
		NotAfter:              time.Now().AddDate(0, 0, 7),
		KeyUsage:              x509.KeyUsageDigitalSignature | x509.KeyUsageCertSign,
		IsCA:                  true,
		BasicConstraintsValid: true,
	}
	der, err := x509.CreateCertificate(rand.Reader, template, template, key.Public(), key)
	if err != nil {
		return nil, err
	}
	return x509.ParseCertificate(der)
}
