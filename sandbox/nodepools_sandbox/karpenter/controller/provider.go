package main

import (
	"context"
	"errors"
	"fmt"
	"sync"

	"github.com/awslabs/operatorpkg/status"
	"github.com/samber/lo"
	corev1 "k8s.io/api/core/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"
	kwok "sigs.k8s.io/karpenter/kwok/cloudprovider"
	v1 "sigs.k8s.io/karpenter/pkg/apis/v1"
	"sigs.k8s.io/karpenter/pkg/cloudprovider"
	"sigs.k8s.io/karpenter/pkg/scheduling"
	"sigs.k8s.io/karpenter/pkg/utils/resources"
)

// provider is kwok's, but that its node classes are a real cloud's, and its machines the sandbox's.
type provider struct {
	kwok.CloudProvider
	cloud  *cloud
	kube   client.Client
	labels []string
	known  sync.Map // the instance types for a version of a class, and a choice of sizes
}

type size struct {
	Labels                map[string]string
	Capacity, Allocatable corev1.ResourceList
	Offers                []offer
}

type offer struct {
	Size         string  `json:"size"`
	Zone         string  `json:"zone"`
	CapacityType string  `json:"capacity_type"`
	Price        float64 `json:"price"`
}

var errGone = cloudprovider.NewNodeClaimNotFoundError(errors.New("the instance is gone"))

func (p *provider) GetSupportedNodeClasses() []status.Object { return []status.Object{&nodeClass{}} }

func (p *provider) GetInstanceTypes(ctx context.Context, pool *v1.NodePool) ([]*cloudprovider.InstanceType, error) {
	spec := pool.Spec.Template.Spec
	return p.instanceTypes(ctx, spec.NodeClassRef, scheduling.NewNodeSelectorRequirementsWithMinValues(spec.Requirements...))
}

func (p *provider) Create(ctx context.Context, claim *v1.NodeClaim) (*v1.NodeClaim, error) {
	wanted := scheduling.NewNodeSelectorRequirementsWithMinValues(claim.Spec.Requirements...)
	types, err := p.instanceTypes(ctx, claim.Spec.NodeClassRef, wanted)
	if err != nil {
		return nil, err
	}
	offers := []offer{}
	for _, each := range types {
		if wanted.IsCompatible(each.Requirements, scheduling.AllowUndefinedWellKnownLabels) &&
			resources.Fits(claim.Spec.Resources.Requests, each.Allocatable()) {
			for _, offering := range each.Offerings.Compatible(wanted) {
				offers = append(offers, offer{each.Name, offering.Zone(), offering.CapacityType(), offering.Price})
			}
		}
	}
	return ask[*v1.NodeClaim](p.cloud, "launch", map[string]any{"claim": claim, "offers": offers})
}

func (p *provider) Delete(_ context.Context, claim *v1.NodeClaim) error {
	if _, err := ask[any](p.cloud, "terminate", map[string]any{"provider_id": claim.Status.ProviderID}); err != nil {
		return err
	}
	return errGone
}

func (p *provider) List(context.Context) ([]*v1.NodeClaim, error) {
	return ask[[]*v1.NodeClaim](p.cloud, "instances", map[string]any{})
}

func (p *provider) Get(ctx context.Context, providerID string) (*v1.NodeClaim, error) {
	all, err := p.List(ctx)
	for _, each := range all {
		if each.Status.ProviderID == providerID {
			return each, nil
		}
	}
	return nil, lo.CoalesceOrEmpty(err, error(errGone))
}

// instanceTypes leaves out the sizes that the requirements do not list, as the catalog has over a thousand.
func (p *provider) instanceTypes(
	ctx context.Context, ref *v1.NodeClassReference, wanted scheduling.Requirements,
) ([]*cloudprovider.InstanceType, error) {
	class := &nodeClass{}
	if err := p.kube.Get(ctx, client.ObjectKey{Name: ref.Name}, class); err != nil {
		return nil, client.IgnoreNotFound(err)
	}
	names := map[string]bool{}
	if listed := wanted.Get(corev1.LabelInstanceTypeStable); listed.Operator() == corev1.NodeSelectorOpIn {
		names = lo.SliceToMap(listed.Values(), func(name string) (string, bool) { return name, true })
	}
	key := fmt.Sprint(class.UID, class.ResourceVersion, names)
	found, ok := p.known.Load(key)
	if !ok {
		sizes, err := ask[[]size](p.cloud, "sizes", map[string]any{"node_class": ref.Name, "names": lo.Keys(names)})
		if err != nil {
			return nil, err
		}
		found = lo.Map(sizes, p.instanceType)
		p.known.Store(key, found)
	}
	return append([]*cloudprovider.InstanceType{}, found.([]*cloudprovider.InstanceType)...), nil
}

func (p *provider) instanceType(from size, _ int) *cloudprovider.InstanceType {
	made := &cloudprovider.InstanceType{
		Name:         from.Labels[corev1.LabelInstanceTypeStable],
		Requirements: scheduling.NewLabelRequirements(from.Labels),
		Capacity:     from.Capacity,
		Overhead:     &cloudprovider.InstanceTypeOverhead{KubeReserved: resources.Subtract(from.Capacity, from.Allocatable)},
	}
	var zones, capacityTypes []string
	for _, each := range from.Offers {
		zones, capacityTypes = append(zones, each.Zone), append(capacityTypes, each.CapacityType)
		labels := map[string]string{corev1.LabelTopologyZone: each.Zone, v1.CapacityTypeLabelKey: each.CapacityType}
		made.Offerings = append(made.Offerings, &cloudprovider.Offering{
			Requirements: scheduling.NewLabelRequirements(labels), Price: each.Price, Available: true,
		})
	}
	made.Requirements.Add(
		scheduling.NewRequirement(corev1.LabelTopologyZone, corev1.NodeSelectorOpIn, zones...),
		scheduling.NewRequirement(v1.CapacityTypeLabelKey, corev1.NodeSelectorOpIn, capacityTypes...),
	)
	for _, label := range p.labels {
		if !made.Requirements.Has(label) {
			made.Requirements.Add(scheduling.NewRequirement(label, corev1.NodeSelectorOpDoesNotExist))
		}
	}
	return made
}
