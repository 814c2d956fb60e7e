# The local overlay with Jaeger. Any overlay takes the same component.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
namespace: hushnet
resources:
  - ../local
components:
  - ../../components/jaeger
