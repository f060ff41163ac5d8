// Install fetches the servers ahead of "go test", which would hide the download's progress.
package main

import (
	"context"
	"log"
	"os"

	"github.com/tidewire/tidewire/internal/localstack"
)

func main() {
	log.SetFlags(0)
	if err := localstack.Install(context.Background(), os.Stderr); err != nil {
		log.Fatal(err)
	}
}
