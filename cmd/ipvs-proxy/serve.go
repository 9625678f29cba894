package main

import (
	"context"
	"fmt"
	"net/http"
	"net/netip"
	"time"

	"go.uber.org/zap"

	"github.com/ipvs-proxy/ipvs-proxy/config"
	"github.com/ipvs-proxy/ipvs-proxy/internal/httpserver"
	"github.com/ipvs-proxy/ipvs-proxy/internal/wait"
)

// listenRetry is how often an address that is taken is tried again.
const listenRetry = 2 * time.Second

// serve answers HTTP requests on an address, unless that is zero, until ctx ends.
func serve(ctx context.Context, cfg *config.Config, address netip.AddrPort, handler http.Handler, log *zap.Logger) error {
	for told := false; address.IsValid() && ctx.Err() == nil; told = true {
		listener, err := httpserver.Listen(address)
		if err == nil {
			err = httpserver.Serve(ctx, listener, handler)
		}
		switch {
		case err != nil && cfg.BindHardFail:
			return fmt.Errorf("%w; free the address or configure another", err)
		case err != nil && !told:
			log.Error("Cannot serve HTTP; will retry", zap.Stringer("address", address), zap.Error(err))
		}
		wait.Sleep(ctx, listenRetry)
	}
	return nil
}
