# The production overlay with a cache tier and public UDP. Either component also works alone.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
namespace: hushnet
resources:
  - ../production
components:
  - ../../components/cache
  - ../../components/public-udp
