# It takes the cluster's default Ingress class.
apiVersion: networking.k8s.io/v1
kind: Ingress
metadata:
  name: web
spec:
  tls:
    - {hosts: [play.example.org], secretName: web-certificate}
  rules:
    - host: play.example.org
      http:
        paths:
          - path: /
            pathType: Prefix
            backend:
              service: {name: web, port: {number: 4873}}
