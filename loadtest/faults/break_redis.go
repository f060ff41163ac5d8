package main

import (
	"context"
	"errors"
	"fmt"
	"net"
	"strings"

	"github.com/redis/go-redis/v9"

	"github.com/tidewire/tidewire/internal/localstack"
)

// askRedis runs a command on one server, past the proxy, until it succeeds with a reply that holds want.
func askRedis(ctx context.Context, node *localstack.Node, want string, command ...any) (reply string, err error) {
	client := redis.NewClient(&redis.Options{Addr: node.Addr, Protocol: 2, ContextTimeoutEnabled: true})
	defer client.Close()
	err = eventually(ctx, fmt.Sprint(command, " on ", node.Addr), func(ctx context.Context) error {
		value, err := client.Do(ctx, command...).Result()
		if reply = fmt.Sprint(value); err == nil && !strings.Contains(reply, want) {
			return fmt.Errorf("%q lacks %q", reply, want)
		}
		return err
	})
	return reply, err
}

// redisRoles returns the servers as the first sentinel sees them.
func (t turn) redisRoles(ctx context.Context) (master, replica *localstack.Node, err error) {
	reply, err := askRedis(ctx, t.redis.Sentinels[0], "", "info", "sentinel")
	if master, replica = t.redis.Nodes[0], t.redis.Nodes[1]; strings.Contains(reply, replica.Addr) {
		master, replica = replica, master
	}
	return master, replica, err
}

// reviveRedis restarts servers and gives both their roles, which the sentinels would take long to do.
func (t turn) reviveRedis(ctx context.Context, nodes ...*localstack.Node) error {
	if err := inParallel(nodes, func(node *localstack.Node) error { return node.Restart(ctx) }); err != nil {
		return err
	}
	master, replica, err := t.redisRoles(ctx)
	if err != nil {
		return err
	}
	if _, err := askRedis(ctx, master, "OK", "replicaof", "no", "one"); err != nil {
		return err
	}
	host, port, _ := net.SplitHostPort(master.Addr)
	_, err = askRedis(ctx, replica, "OK", "replicaof", host, port)
	return err
}

func (t turn) killRedis(ctx context.Context) error {
	for _, node := range t.redis.Nodes {
		node.Kill()
	}
	return errors.Join(t.endure(ctx), t.reviveRedis(ctx, t.redis.Nodes...))
}

func (t turn) freezeRedis(ctx context.Context) error {
	return whilePaused(func() error { return t.endure(ctx) }, processesOf(t.redis.Nodes...)...)
}

func (t turn) redisFailover(ctx context.Context) error {
	master, replica, err := t.redisRoles(ctx)
	if err != nil {
		return err
	}
	if _, err := askRedis(ctx, replica, "master_link_status:up", "info", "replication"); err != nil {
		return err
	}
	master.Kill()
	if _, err := askRedis(ctx, t.redis.Sentinels[0], "address="+replica.Addr, "info", "sentinel"); err != nil {
		return err
	}
	return errors.Join(t.endure(ctx), t.reviveRedis(ctx, master))
}

func (t turn) flushRedis(ctx context.Context) error {
	return t.onMaster(ctx, []any{"flushall"}, []any{"script", "flush"})
}

func (t turn) dropSubscribers(ctx context.Context) error {
	return t.onMaster(ctx, []any{"client", "kill", "type", "pubsub"})
}

func (t turn) onMaster(ctx context.Context, commands ...[]any) error {
	master, _, err := t.redisRoles(ctx)
	for _, command := range commands {
		if err == nil {
			_, err = askRedis(ctx, master, "", command...)
		}
	}
	if err != nil {
		return err
	}
	return t.endure(ctx)
}

func meddle(m mischief) func(turn, context.Context) error {
	return func(t turn, ctx context.Context) error {
		t.proxy.mischief.Store(int32(m))
		defer t.proxy.mischief.Store(int32(behave))
		if err := t.endure(ctx); err != nil {
			return err
		}
		return eventually(ctx, "a message to meddle with", func(context.Context) error {
			n := t.proxy.meddled.Swap(0)
			if t.report.count("Redis messages lost, repeated or delayed", int(n)); n == 0 {
				return errors.New("none came through the proxy")
			}
			return nil
		})
	}
}
