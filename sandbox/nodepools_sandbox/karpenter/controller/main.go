// Karpenter's own controllers, as its kwok build runs them, on the sandbox's machines.
//
// Standard input and output lead to the sandbox's cloud. The program listens on no port, and ends when its
// input does.
package main

import (
	"github.com/samber/lo"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/client-go/rest"
	ctrl "sigs.k8s.io/controller-runtime"
	v1 "sigs.k8s.io/karpenter/pkg/apis/v1"
	"sigs.k8s.io/karpenter/pkg/controllers"
	"sigs.k8s.io/karpenter/pkg/controllers/state"
	"sigs.k8s.io/karpenter/pkg/operator"
)

// setup is what differs between Karpenter's providers.
type setup struct {
	NodeClass schema.GroupVersionKind
	Labels    []string // that the provider knows of every size
	ZoneLabel string   // the disk driver's name for a zone
}

func main() {
	cloud := connect()
	given := lo.Must(ask[setup](cloud, "setup", map[string]any{}))
	registerNodeClass(given.NodeClass)
	v1.WellKnownLabels.Insert(given.Labels...)
	v1.NormalizedLabels[given.ZoneLabel] = corev1.LabelTopologyZone
	closePorts()

	ctx, op := operator.NewOperator()
	machines := &provider{cloud: cloud, kube: op.GetClient(), labels: given.Labels}
	cluster := state.NewCluster(op.Clock, op.GetClient(), machines)
	all := controllers.NewControllers(
		ctx, op.Manager, op.Clock, op.GetClient(), op.EventRecorder, machines, machines, cluster, op.InstanceTypeStore,
	)
	op.WithControllers(ctx, all...).Start(ctx)
}

// closePorts turns off the servers for metrics and health, which the operator binds to every address.
func closePorts() {
	newManager := ctrl.NewManager
	ctrl.NewManager = func(config *rest.Config, options ctrl.Options) (ctrl.Manager, error) {
		options.Metrics.BindAddress, options.HealthProbeBindAddress = "0", "0"
		return newManager(config, options)
	}
}
