package main

import (
	"encoding/json"
	"errors"
	"os"
	"sync"

	"sigs.k8s.io/karpenter/pkg/cloudprovider"
)

// cloud is the pipe to the sandbox: a line of JSON each way, one request at a time.
type cloud struct {
	turn    sync.Mutex
	answers chan answer
}

type answer struct {
	Result  json.RawMessage
	Code    string
	Message string
}

func connect() *cloud {
	c := &cloud{answers: make(chan answer)}
	go func() {
		for input := json.NewDecoder(os.Stdin); ; {
			var next answer
			if input.Decode(&next) != nil {
				os.Exit(0)
			}
			c.answers <- next
		}
	}()
	return c
}

func ask[T any](c *cloud, method string, arguments map[string]any) (result T, err error) {
	c.turn.Lock()
	defer c.turn.Unlock()
	if err = json.NewEncoder(os.Stdout).Encode(map[string]any{"method": method, "arguments": arguments}); err != nil {
		return result, err
	}
	got := <-c.answers
	switch refusal := errors.New(got.Message); got.Code {
	case "":
		err = json.Unmarshal(got.Result, &result)
	case "InsufficientCapacity":
		err = cloudprovider.NewInsufficientCapacityError(refusal)
	case "NodeClassNotReady":
		err = cloudprovider.NewNodeClassNotReadyError(refusal)
	default:
		err = refusal
	}
	return result, err
}
