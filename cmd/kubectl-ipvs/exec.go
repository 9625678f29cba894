package main

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"slices"
	"strings"
	"time"

	"k8s.io/client-go/tools/remotecommand"
	utilexec "k8s.io/client-go/util/exec"
	"k8s.io/streaming/pkg/httpstream"
)

const (
	// maxDocumentBytes limits an answer that is decoded as a whole, and maxStreamBytes an answer that is decoded piece by piece.
	maxDocumentBytes = 8 << 20
	maxStreamBytes   = 256 << 20
	// maxStderrBytes is how much of a node's error message is kept.
	maxStderrBytes = 1 << 10
)

// query is one run of ipvsctl-dump, and the way to read its answer.
type query[T any] struct {
	args     []string
	maxBytes int64
	decode   func(io.Reader) (T, error)
}

// documentQuery returns a query whose answer is one JSON document.
func documentQuery[T any](args ...string) query[*T] {
	return query[*T]{args: args, maxBytes: maxDocumentBytes, decode: func(answer io.Reader) (*T, error) {
		var document T
		return &document, json.NewDecoder(answer).Decode(&document)
	}}
}

// errNoMatch says that a node does not have the Service or pod that it was asked about.
var errNoMatch = errors.New("nothing matches")

// ask runs a query in one proxy pod. It returns errNoMatch, the error of ctx, or a *nodeError.
func ask[T any](ctx context.Context, f *fleet, pod proxyPod, q query[T]) (answer T, err error) {
	switch {
	case pod.name == "":
		return answer, &nodeError{reasonNoProxyPod, "no proxy pod is on the node"}
	case pod.notRunning != "":
		return answer, &nodeError{reasonNotRunning, "the proxy does not run: " + pod.notRunning}
	}
	release, err := f.takeSlot(ctx)
	if err != nil {
		return answer, err
	}
	defer release()
	timed, cancel := context.WithTimeout(ctx, f.nodeTimeout)
	defer cancel()

	// The command runs in a goroutine that nothing waits for, because client-go's handshakes ignore a cancelled context.
	stdout, stdoutWriter := io.Pipe()
	context.AfterFunc(timed, func() { stdout.Close() })
	ended := make(chan error, 1)
	go func() {
		ended <- f.runDump(timed, pod, q.args, stdoutWriter)
		stdoutWriter.Close()
	}()

	limited := &io.LimitedReader{R: stdout, N: q.maxBytes + 1}
	answer, decodeErr := q.decode(limited)
	_, _ = io.Copy(io.Discard, limited) // the exit status arrives after the last byte
	switch {
	case ctx.Err() != nil:
		return answer, ctx.Err()
	case limited.N == 0:
		return answer, &nodeError{reasonTooLarge, fmt.Sprintf("the answer is larger than %d MiB; ask about one Service", q.maxBytes>>20)}
	case timed.Err() != nil:
		return answer, &nodeError{reasonTimeout, fmt.Sprintf("no answer within %v (see --node-timeout)", f.nodeTimeout)}
	}
	if err := <-ended; err != nil {
		return answer, err
	}
	if decodeErr != nil {
		return answer, &nodeError{reasonFailed, fmt.Sprintf("the answer is not the expected JSON: %.200s", decodeErr)}
	}
	return answer, nil
}

const (
	// maxStarting is how many requests may be younger than slotTime at once.
	maxStarting = 64
	slotTime    = time.Second
)

// takeSlot waits until another request may start. A request gives up its slot when it ends, or after slotTime, so that
// silent nodes cannot make the others wait for their timeout. At most maxStarting requests for each slotTime of the timeout
// are therefore open at once.
func (f *fleet) takeSlot(ctx context.Context) (release func(), err error) {
	select {
	case f.slots <- struct{}{}:
	case <-ctx.Done():
		return nil, ctx.Err()
	}
	timer := time.AfterFunc(slotTime, func() { <-f.slots })
	return func() {
		if timer.Stop() {
			<-f.slots
		}
	}, nil
}

// runDump runs ipvsctl-dump in a pod. Like kubectl, it uses a WebSocket, and SPDY if the API server refuses that.
func (f *fleet) runDump(ctx context.Context, pod proxyPod, args []string, stdout io.Writer) error {
	request := f.api.request(podResource, pod.namespace).Name(pod.name).SubResource("exec").
		Param("container", pod.container).Param("stdout", "true").Param("stderr", "true")
	for _, word := range slices.Concat([]string{"ipvs-proxy", "ipvsctl-dump"}, args, []string{"-o", "json"}) {
		request.Param("command", word)
	}
	var stderr firstBytes
	streams := remotecommand.StreamOptions{Stdout: stdout, Stderr: &stderr}
	executor, err := remotecommand.NewWebSocketExecutor(f.api.config, http.MethodGet, request.URL().String())
	if err == nil {
		err = executor.StreamWithContext(ctx, streams)
	}
	if httpstream.IsUpgradeFailure(err) || httpstream.IsHTTPSProxyError(err) {
		executor, err = remotecommand.NewSPDYExecutor(f.api.config, http.MethodPost, request.URL())
		if err == nil {
			err = executor.StreamWithContext(ctx, streams)
		}
	}
	if err == nil || ctx.Err() != nil { // after a timeout, client-go may still write to stderr
		return err
	}
	return classifyExecError(err, strings.TrimSpace(string(stderr)), pod)
}

// classifyExecError says why a command in a pod has failed. client-go's SPDY client, container runtimes and older releases
// of the proxy tell the cause only as text.
func classifyExecError(err error, stderr string, pod proxyPod) error {
	var status int
	if exit, ok := errors.AsType[utilexec.CodeExitError](err); ok {
		status = exit.Code
	}
	message := strings.TrimPrefix(cmp.Or(stderr, err.Error()), "ipvs-proxy: ")
	forbidden := status == 0 && strings.Contains(strings.ToLower(message), "forbidden")
	switch {
	case forbidden && strings.Contains(message, `"pods/exec"`):
		return &nodeError{reasonForbidden, (&missingRightError{"create", "pods/exec", pod.namespace}).Error()}
	case forbidden: // by an admission policy, or by the kubelet
		return &nodeError{reasonForbidden, message}
	case pod.container == "kube-proxy" && (status == 126 || status == 127 || strings.Contains(message, "executable file")):
		return &nodeError{reasonKubeProxy, "the node still runs kube-proxy"}
	case strings.Contains(stderr, "unknown flag") || strings.Contains(stderr, "take neither -o"):
		return errOlderRelease
	case status == 1 && strings.Contains(stderr, errNoMatch.Error()):
		return errNoMatch
	}
	return &nodeError{reasonFailed, fmt.Sprintf("%.*s", maxStderrBytes, message)}
}

var errOlderRelease = &nodeError{reasonOlderRelease, "the proxy is from an older release, which does not support this command"}

// firstBytes keeps the first maxStderrBytes that are written to it.
type firstBytes []byte

func (b *firstBytes) Write(data []byte) (int, error) {
	*b = append(*b, data[:min(len(data), maxStderrBytes-len(*b))]...)
	return len(data), nil
}
