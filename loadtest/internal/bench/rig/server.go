package rig

import (
	"context"
	"crypto/rand"
	"crypto/x509"
	"fmt"
	"io"
	"math"
	"net/http"
	"os"
	"strconv"
	"strings"

	"github.com/prometheus/procfs"

	"github.com/tidewire/tidewire/internal/localstack"
)

// A Contender is a kind of server.
type Contender struct {
	Peer      []string // the arguments of the peers program; nil for Tidewire
	Followers int      // instances of Tidewire that get the first one's stream through Redis
	TLS       bool
	Zstd      bool // MongoDB compresses what it sends to the server

	Collections   []string          // that Tidewire grants to users, besides Collection
	Rows          map[string]string // of their grants, in YAML; all rows if there is no entry
	Channel       string            // in which Tidewire lets users join and send; may be empty
	AllStateBytes int               // Tidewire's limit; 0 is its default, as every other limit is
}

// config returns Tidewire's config file. The addresses and secrets come from the environment.
func (c Contender) config() []byte {
	yaml := []byte("mongo: {enable_images: true}\ncollections:\n")
	for _, name := range append([]string{Collection}, c.Collections...) {
		grant := "allow: users"
		if rows, ok := c.Rows[name]; ok {
			grant += ", rows: " + rows
		}
		yaml = fmt.Appendf(yaml, "  %s: [{%s}]\n", name, grant)
	}
	if c.Channel != "" {
		yaml = fmt.Appendf(yaml, "channels: {%s: [{allow: users, send: true}]}\n", c.Channel)
	}
	if c.AllStateBytes > 0 {
		yaml = fmt.Appendf(yaml, "limits: {all_state_bytes: %d}\n", c.AllStateBytes)
	}
	return yaml
}

// A Server is one running instance of a contender.
type Server struct {
	*localstack.Process // nil in a deployment
	URL                 string
	Roots               *x509.CertPool // nil without TLS
	adminURL            string
	ports               []*localstack.Port
}

// Has reports whether the rig can start c.
func (r *Rig) Has(c Contender) bool {
	switch {
	case !r.Local():
		return c.Peer == nil && c.Followers == 0 && !c.TLS
	case c.Peer != nil:
		return r.programs.Peers != ""
	default:
		return r.programs.Tidewire != ""
	}
}

// Start returns fresh servers, the leader first. The caller stops them, also after an error.
func (r *Rig) Start(ctx context.Context, c Contender) ([]*Server, error) {
	d := r.deployment
	if !r.Local() {
		return []*Server{{URL: d.URL, adminURL: d.AdminURL}}, nil
	}
	if c.Zstd {
		d.MongoURI += "&compressors=zstd"
	}
	command := localstack.Command{Path: r.programs.Peers, Args: append([]string{"--collection", Collection}, c.Peer...)}
	command.Env = []string{"TIDEWIRE_MONGO_URI=" + d.MongoURI, "TIDEWIRE_MONGO_DATABASE=" + d.Database, "TIDEWIRE_AUTH_HMAC_SECRET=" + d.JWTSecret}
	if c.Peer == nil {
		if err := os.WriteFile(r.config, c.config(), 0o600); err != nil {
			return nil, err
		}
		command.Path, command.Args = r.programs.Tidewire, []string{"serve", "--config", r.config}
		command.Env = append(command.Env, "TIDEWIRE_RESUME_SECRET=resume"+d.JWTSecret, "TIDEWIRE_REDIS_URL=")
	}
	var roots *x509.CertPool
	if c.TLS {
		file := r.config + ".pem"
		var err error
		if roots, err = writeCertificate(file); err != nil {
			return nil, err
		}
		command.Env = append(command.Env, "TIDEWIRE_TLS_CERT_FILE="+file, "TIDEWIRE_TLS_KEY_FILE="+file)
	}
	if c.Followers > 0 {
		command.Env = append(command.Env, "TIDEWIRE_REDIS_URL="+r.redisURL, "TIDEWIRE_REDIS_NAMESPACE="+rand.Text())
	}
	var servers []*Server
	for i := range 1 + c.Followers {
		s := &Server{Roots: roots}
		servers = append(servers, s)
		if err := s.start(ctx, command, i == 0 && c.Followers > 0); err != nil {
			return servers, err
		}
	}
	return servers, nil
}

func (s *Server) start(ctx context.Context, command localstack.Command, leads bool) (err error) {
	for range 2 {
		port, err := localstack.ReservePort()
		if err != nil {
			return err
		}
		s.ports = append(s.ports, port)
	}
	public, admin := s.ports[0].Addr(), s.ports[1].Addr()
	s.URL, s.adminURL = "ws://"+public+"/v1/ws", "http://"+admin
	if s.Roots != nil {
		s.URL = "wss://" + public + "/v1/ws"
	}
	command.Env = append([]string{"TIDEWIRE_LISTEN=" + public, "TIDEWIRE_ADMIN_LISTEN=" + admin}, command.Env...)
	command.Ready = func(ctx context.Context) error {
		if _, err := s.get(ctx, "/readyz"); err != nil || !leads {
			return err
		}
		m, err := s.Metrics(ctx)
		if err == nil && m["tidewire_leader"] == 0 {
			return fmt.Errorf("%s does not hold the lease", public)
		}
		return err
	}
	s.Process, err = localstack.Start(ctx, command)
	return err
}

// Stop kills a server that the rig started. It may be called again.
func (s *Server) Stop() {
	if s.Process != nil {
		s.Kill()
	}
	for _, port := range s.ports {
		port.Release()
	}
}

// Metrics are a server's Prometheus series, each summed over its labels.
type Metrics map[string]float64

// CPU returns the seconds that the process has used.
func (m Metrics) CPU() float64 { return m["process_cpu_seconds_total"] }

// Resident returns the bytes of memory that the process occupies.
func (m Metrics) Resident() float64 { return m["process_resident_memory_bytes"] }

// Live returns the bytes of heap and stack in use.
func (m Metrics) Live() float64 {
	return m["go_memstats_heap_inuse_bytes"] + m["go_memstats_stack_inuse_bytes"]
}

// Metrics reads the server's own account of itself.
func (s *Server) Metrics(ctx context.Context) (Metrics, error) {
	text, err := s.get(ctx, "/metrics")
	m := Metrics{}
	for line := range strings.Lines(text) {
		if fields := strings.Fields(line); len(fields) > 1 && fields[0] != "#" {
			name, _, _ := strings.Cut(fields[0], "{")
			value, _ := strconv.ParseFloat(fields[len(fields)-1], 64)
			m[name] += value
		}
	}
	return m, err
}

// PeakResident returns the most bytes of memory that a local server has occupied so far. It asks
// the kernel, which misses no peak and answers while the server is stuck. Without Linux it is NaN.
func (s *Server) PeakResident() float64 {
	process, err := procfs.NewProc(s.PID())
	if err != nil {
		return math.NaN()
	}
	status, err := process.NewStatus()
	if err != nil {
		return math.NaN()
	}
	return float64(status.VmHWM)
}

// CollectGarbage forces one collection.
func (s *Server) CollectGarbage(ctx context.Context) error {
	_, err := s.get(ctx, "/debug/pprof/heap?gc=1&debug=1")
	return err
}

var admin = &http.Client{Transport: &http.Transport{DisableKeepAlives: true, DisableCompression: true}}

func (s *Server) get(ctx context.Context, path string) (string, error) {
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, s.adminURL+path, nil)
	if err != nil {
		return "", err
	}
	response, err := admin.Do(request)
	if err != nil {
		return "", err
	}
	defer response.Body.Close()
	if response.StatusCode != http.StatusOK {
		return "", fmt.Errorf("GET %s: %s", request.URL, response.Status)
	}
	body, err := io.ReadAll(response.Body)
	return string(body), err
}

// StreamsOpened returns how many change streams MongoDB has been asked for.
func (r *Rig) StreamsOpened(ctx context.Context) (int64, error) {
	status, err := r.db.RunCommand(ctx, map[string]int{"serverStatus": 1}).Raw()
	opened, _ := status.Lookup("metrics", "aggStageCounters", "$changeStream").AsInt64OK()
	return opened, err
}

// MongoBytesOut returns how many bytes MongoDB has sent to all of its clients, after compression.
func (r *Rig) MongoBytesOut(ctx context.Context) (int64, error) {
	status, err := r.db.RunCommand(ctx, map[string]int{"serverStatus": 1}).Raw()
	sent, _ := status.Lookup("network", "physicalBytesOut").AsInt64OK()
	return sent, err
}

// MongoCPU returns the seconds that the local mongod has used. It needs Linux.
func (r *Rig) MongoCPU() (float64, error) {
	process, err := procfs.NewProc(r.mongod.PID())
	if err != nil {
		return 0, err
	}
	stat, err := process.Stat()
	return stat.CPUTime(), err
}
