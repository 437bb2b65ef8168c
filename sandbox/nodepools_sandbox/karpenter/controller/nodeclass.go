package main

import (
	"slices"

	"github.com/awslabs/operatorpkg/status"
	"github.com/samber/lo"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/client-go/kubernetes/scheme"
)

// nodeClass is as much of an EC2NodeClass or AKSNodeClass as Karpenter's core reads. It never writes one.
type nodeClass struct {
	metav1.TypeMeta   `json:",inline"`
	metav1.ObjectMeta `json:"metadata"`
	Status            struct {
		Conditions []status.Condition `json:"conditions"`
	} `json:"status"`
}

type nodeClassList struct {
	metav1.TypeMeta `json:",inline"`
	metav1.ListMeta `json:"metadata"`
	Items           []nodeClass `json:"items"`
}

func registerNodeClass(kind schema.GroupVersionKind) {
	scheme.Scheme.AddKnownTypeWithName(kind, &nodeClass{})
	scheme.Scheme.AddKnownTypeWithName(kind.GroupVersion().WithKind(kind.Kind+"List"), &nodeClassList{})
	metav1.AddToGroupVersion(scheme.Scheme, kind.GroupVersion())
}

func (c *nodeClass) GetConditions() []status.Condition { return c.Status.Conditions }

func (c *nodeClass) SetConditions(conditions []status.Condition) { c.Status.Conditions = conditions }

func (c *nodeClass) StatusConditions(options ...status.ForOption) status.ConditionSet {
	return status.NewReadyConditions().For(c, options...)
}

func (c *nodeClass) DeepCopyObject() runtime.Object {
	twin := &nodeClass{TypeMeta: c.TypeMeta, ObjectMeta: *c.ObjectMeta.DeepCopy()}
	twin.Status.Conditions = slices.Clone(c.Status.Conditions)
	return twin
}

func (l *nodeClassList) DeepCopyObject() runtime.Object {
	items := lo.Map(l.Items, func(item nodeClass, _ int) nodeClass { return *item.DeepCopyObject().(*nodeClass) })
	return &nodeClassList{TypeMeta: l.TypeMeta, ListMeta: *l.ListMeta.DeepCopy(), Items: items}
}
