"""What beliefmesh is measured against."""
