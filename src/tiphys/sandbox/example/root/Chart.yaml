apiVersion: v2
name: root
version: 0.1.0
