package main

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"time"

	"github.com/golang-jwt/jwt/v5"

	"github.com/tidewire/tidewire/internal/config"
)

type tokenCmd struct {
	Config string            `default:"tidewire.yaml" env:"TIDEWIRE_CONFIG" placeholder:"FILE" help:"Config whose auth.hmac_secret signs, tidewire.yaml by default."`
	Sub    string            `default:"dev" help:"The user's id."`
	Claim  map[string]string `mapsep:"none" placeholder:"NAME=VALUE" help:"Another claim; may be repeated. A value that is JSON, such as 3 or [\"a\",\"b\"], is read as JSON."`
	TTL    time.Duration     `default:"1h" help:"How long the JWT is valid."`
}

func (c *tokenCmd) Run(_ context.Context, e *env) error {
	if c.TTL <= 0 {
		return errors.New("--ttl must be more than zero, as in --ttl 30m")
	}
	cfg, err := config.Load(c.Config)
	if err != nil {
		return err
	}
	if cfg.Auth.HMACSecret == "" {
		return fmt.Errorf("%s has no auth.hmac_secret to sign with; set one, or get a JWT from your identity provider", c.Config)
	}
	claims := jwt.MapClaims{"sub": c.Sub, "exp": time.Now().Add(c.TTL).Unix()}
	if cfg.Auth.Issuer != "" {
		claims["iss"] = cfg.Auth.Issuer
	}
	if cfg.Auth.Audience != "" {
		claims["aud"] = cfg.Auth.Audience
	}
	for name, value := range c.Claim {
		if claims[name] = value; json.Valid([]byte(value)) {
			claims[name] = json.RawMessage(value)
		}
	}
	signed, err := jwt.NewWithClaims(jwt.SigningMethodHS256, claims).SignedString([]byte(cfg.Auth.HMACSecret))
	if err != nil {
		return err
	}
	_, err = fmt.Fprintln(e.stdout, signed)
	return err
}
