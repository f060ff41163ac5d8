package main

import (
	"context"

	webdemo "github.com/tidewire/tidewire/web-demo"
)

type demoCmd struct {
	Port     uint16 `placeholder:"N" help:"Port of the site, on 127.0.0.1. The default is a free one."`
	MongoURI string `placeholder:"URI" help:"Use this replica set instead of starting one. The demo makes a database of its own there, and drops it at the end."`
	RedisURL string `placeholder:"URL" help:"Use this Redis instead of starting one."`
}

func (c *demoCmd) Run(ctx context.Context, e *env) error {
	return webdemo.Run(ctx, webdemo.Options{
		Port: c.Port, MongoURI: c.MongoURI, RedisURL: c.RedisURL,
		Out: e.stdout, Progress: e.stderr, Log: e.log,
	})
}
